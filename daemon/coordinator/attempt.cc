#include "daemon/coordinator/attempt.h"

#include <fmt/format.h>
#include <google/protobuf/util/message_differencer.h>

#include <utility>

namespace tessera {

using Status = v1::AttemptStatus;

Attempt::Attempt(int64_t generation, std::vector<Rank> ranks, std::string store_address)
    : generation_(generation), ranks_(std::move(ranks)), store_address_(std::move(store_address)) {
  progress_.set_phase(v1::Progress::STARTING);
}

bool Attempt::Record(int rank, const Status& status, Uptime now) {
  const v1::Progress& progress = status.progress();
  Rank& reporter = ranks_[rank];
  reporter.has_reported = true;
  if (reporter.state != Status::RUNNING) return false;
  const bool is_stale = progress.step() < reporter.description.step();
  if (!is_stale) {
    reporter.description.set_step(progress.step());
    reporter.sync = progress.sync();
  }

  if (status.state() != Status::RUNNING) End(rank, status.state());
  if (status.state() == Status::FAILED) {
    if (root_cause_.empty()) root_cause_ = Name(rank) + " failed: " + status.error();
  } else if (status.state() != Status::RUNNING && status.state() != Status::FINISHED &&
             symptom_.empty()) {
    symptom_ = Name(rank) + (status.state() == Status::PEER_FAILED
                                 ? " lost its peers: " + status.error()
                                 : " stopped although the job was not cancelled");
    symptom_at_ = now;
  }

  // Following one rank until another overtakes it keeps the phase from flickering.
  if (progress.step() > progress_.step()) furthest_rank_ = rank;
  if (is_stale || rank != furthest_rank_ ||
      google::protobuf::util::MessageDifferencer::Equals(progress, progress_)) {
    return false;
  }
  progress_ = progress;
  return true;
}

void Attempt::Lose(int rank, const std::string& how) {
  if (ranks_[rank].state != Status::RUNNING) return;
  End(rank, Status::FAILED);
  if (root_cause_.empty()) root_cause_ = Name(rank) + " " + how;
}

void Attempt::RequestStop(Uptime now) {
  if (!stop_requested_at_) stop_requested_at_ = now;
}

std::optional<Verdict> Attempt::Decide(Uptime now, const Deadlines& deadlines) const {
  if (finished_ranks_ == ranks_.size()) return Verdict{.state = v1::Job::SUCCEEDED};
  const bool all_ended = ended_ranks_ == ranks_.size();

  if (stop_requested_at_) {
    if (all_ended || !root_cause_.empty() || now - *stop_requested_at_ >= deadlines.stop) {
      return Verdict{.state = v1::Job::CANCELLED};
    }
    return std::nullopt;
  }
  if (!root_cause_.empty()) return Verdict{.error = root_cause_};
  if (symptom_.empty()) return std::nullopt;
  if (all_ended) return Verdict{.error = symptom_};
  if (now - symptom_at_ >= deadlines.root_cause) return Verdict{.error = BlameSilentRanks()};
  return std::nullopt;
}

void Attempt::End(int rank, Status::State state) {
  ranks_[rank].state = state;
  ++ended_ranks_;
  if (state == Status::FINISHED) ++finished_ranks_;
}

std::string Attempt::Name(int rank) const {
  const v1::JobWorker& worker = ranks_[rank].description;
  return fmt::format("rank {} (host {}, pid {}, last step {})", rank, worker.host(), worker.pid(),
                     worker.step());
}

// The ranks that have neither failed nor noticed a failure are the ones that hold up the rest.
std::string Attempt::BlameSilentRanks() const {
  int first = 0;
  while (ranks_[first].state != Status::RUNNING)
    ++first;
  const size_t others = ranks_.size() - ended_ranks_ - 1;
  return fmt::format("{}{} did not answer; {}", Name(first),
                     others == 0 ? "" : fmt::format(" and {} more", others), symptom_);
}

}  // namespace tessera
