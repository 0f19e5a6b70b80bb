#include "daemon/coordinator/restart_policy.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace tessera {
namespace {

constexpr int kLongestHistory = 20;
constexpr int kMostDoublingsOfGrowth = 6;
// Far beyond any use, and well within what a duration holds.
constexpr double kLongestBackoffSeconds = 1e9;

const v1::Interruption* LastInterruption(const JobRecord& job) {
  const auto& history = job.state.shown().interruptions();
  return history.empty() ? nullptr : &history[history.size() - 1];
}

}  // namespace

bool RecordInterruption(const v1::Interruption& why, JobRecord& job) {
  stored::State& state = job.state;
  const v1::Interruption* last = LastInterruption(job);
  const bool had_grown = last != nullptr && last->kind() == v1::Interruption::GREW;
  if (had_grown && why.kind() != v1::Interruption::GREW) state.set_flaps(state.flaps() + 1);

  auto& history = *state.mutable_shown()->mutable_interruptions();
  if (history.size() == kLongestHistory) history.erase(history.begin());
  *history.Add() = why;
  if (!why.counted()) return true;
  if (state.restarts_in_a_row() >= job.bulk.spec->restart().max_restarts()) return false;
  state.set_restarts_in_a_row(state.restarts_in_a_row() + 1);
  return true;
}

Uptime BackoffOf(const JobRecord& job) {
  const v1::Interruption* last = LastInterruption(job);
  const int restarts = job.state.restarts_in_a_row();
  if (last == nullptr || !last->counted() || restarts < 2) return {};
  const v1::RestartSpec& spec = job.bulk.spec->restart();
  const double seconds = std::min({std::ldexp(spec.backoff_seconds(), restarts - 2),
                                   spec.max_backoff_seconds(), kLongestBackoffSeconds});
  return std::chrono::ceil<Uptime>(std::chrono::duration<double>(seconds));
}

std::string ErrorText(const v1::Interruption& why, const std::string& consequence) {
  std::string text = why.cause();
  if (!consequence.empty()) text += (text.ends_with('.') ? " " : ". ") + consequence;
  if (!why.log_tail().empty()) text += "\nThe end of its log:\n" + why.log_tail();
  return text;
}

WorkerDemand DemandOf(const JobRecord& job, Uptime now, const Deadlines& deadlines) {
  const stored::Submission& submission = job.submission;
  const stored::State& state = job.state;
  if (job.generation() == 0) {
    const bool is_elastic = submission.min_worker_count() > 0;
    return {.fewest = is_elastic ? submission.min_worker_count() : submission.worker_count(),
            .most = submission.worker_count(),
            .replicas = submission.replicas()};
  }
  const bool is_patient = now - job.interrupted_at < deadlines.rejoin;
  return {.fewest = state.fewest_workers(),
          .most = job.largest_size > 0 ? job.largest_size : state.most_workers(),
          .replicas = submission.replicas(),
          .kind = state.shown().workers(0).device().kind(),
          .awaited = is_patient ? state.wanted_workers() : 0};
}

int SizeToGrowTo(const JobRecord& job, const Pool& pool, Uptime now, const Deadlines& deadlines) {
  const Attempt& attempt = *job.attempt;
  const WorkerDemand demand = DemandOf(job, now, deadlines);
  const int size = static_cast<int>(attempt.ranks().size());
  const Uptime wait = deadlines.grow * (1 << std::min(job.state.flaps(), kMostDoublingsOfGrowth));
  if (size == demand.most || attempt.is_stopping() || now - attempt.start() < wait) return 0;

  // A stop that wrote no checkpoint would lose steps.
  const v1::CheckpointSpec& checkpoint = job.bulk.spec->checkpoint();
  const bool can_checkpoint =
      (!checkpoint.has_enabled() || checkpoint.enabled()) && attempt.checkpoints().error().empty();
  if (!can_checkpoint || attempt.progress().phase() != v1::Progress::TRAINING) return 0;

  std::vector<WorkerId> workers = pool.IdleSince(demand.kind, now - wait);
  for (const Attempt::Rank& rank : attempt.ranks()) {
    if (pool.workers().contains(rank.worker)) workers.push_back(rank.worker);
  }
  const int target = demand.LargestSizeWithin(pool.LargestGroupOfPeers(std::move(workers)).size());
  return target > size ? target : 0;
}

}  // namespace tessera
