// The part of StateMachine that takes a job from the queue to an attempt's start.
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "daemon/coordinator/pool_hardware.h"
#include "daemon/coordinator/restart_policy.h"
#include "daemon/coordinator/state_machine.h"
#include "daemon/rpc/address.h"

namespace tessera {
namespace {

// Planning a large job takes a while, and the queue is looked at several times a second.
constexpr Uptime kReplanInterval = std::chrono::seconds(2);

bool FitsEmptyMemories(const v1::PlanReport& report) {
  return report.has_plan() &&
         std::ranges::all_of(report.forecast().memories(), [](const v1::MemoryForecast& memory) {
           return memory.needed_bytes() <= memory.total_bytes();
         });
}

Attempt::Rank RankOf(WorkerId id, const PoolWorker& worker) {
  const v1::WorkerIdentity& identity = worker.identity;
  Attempt::Rank rank{.worker = id, .log_tail = worker.log_tail};
  rank.holder.set_incarnation(identity.incarnation());
  rank.holder.set_seat(SeatOf(identity));
  rank.description.set_rank(worker.rank);
  rank.description.set_host(identity.host());
  rank.description.set_pid(identity.pid());
  rank.description.set_launcher(identity.launcher());
  *rank.description.mutable_device() = identity.device();
  return rank;
}

// Empty unless one of them listens on loopback although the others are on another machine.
std::string WhyPeersCannotMeet(const Pool& pool, const std::vector<WorkerId>& workers) {
  const v1::WorkerIdentity* hidden = nullptr;
  const v1::WorkerIdentity* reachable = nullptr;
  for (const WorkerId id : workers) {
    const PoolWorker& worker = pool.workers().at(id);
    (IsLoopback(worker.identity.address()) ? hidden : reachable) = &worker.identity;
  }
  if (hidden == nullptr || reachable == nullptr || hidden->host() == reachable->host()) return "";
  return fmt::format(
      "the worker with pid {} on {} listens at {}, where the workers on {} cannot reach it. Give "
      "its launcher a network address with --local-addr.",
      hidden->pid(), hidden->host(), hidden->address(), reachable->host());
}

// Later attempts keep the first one's size, unless the job or its workers' launch is elastic.
void SettleSizes(JobRecord& job, const v1::Launch& launch, int size) {
  const stored::Submission& submission = job.submission;
  int fewest = size;
  int most = size;
  if (submission.min_worker_count() > 0) {
    fewest = submission.min_worker_count();
    most = submission.worker_count();
  } else if (submission.worker_count() == 0 && launch.min_world_size() > 0) {
    const int replicas = submission.replicas();
    fewest = std::min(size, (launch.min_world_size() + replicas - 1) / replicas * replicas);
    most = 0;
  }
  job.state.set_fewest_workers(fewest);
  job.state.set_most_workers(most);
}

}  // namespace

void StateMachine::Schedule() {
  std::optional<PoolCensus> census;
  const JobRecord* head_of_queue = nullptr;
  for (const size_t index : live_jobs_) {
    JobRecord& job = jobs_[index];
    if (job.is_running() || job.has_verdict()) continue;
    if (options_.is_private && lost_worker_for_good_) {
      Conclude(job, v1::Job::FAILED, ErrorText(last_exit_, "It was not replaced."));
      continue;
    }
    if (job.planning_since && now_.uptime - *job.planning_since >= options_.deadlines.plan) {
      const std::chrono::duration<double> seconds = options_.deadlines.plan;
      Conclude(job, v1::Job::FAILED,
               fmt::format("the coordinator could not sample the data and plan the job within "
                           "{:g} seconds. Check that it can read the data.",
                           seconds.count()));
      continue;
    }

    WorkerSelection selection;
    if (job.reservation) {
      selection = {.waiting_for = "its plan.", .fits_pool = false};
    } else if (head_of_queue != nullptr) {
      selection.waiting_for = "job " + head_of_queue->id() + ", which is ahead in the queue.";
    } else {
      if (!census) census = pool_.TakeCensus();
      selection = SelectFor(job, *census);
    }
    if (!selection.workers.empty()) {
      Reserve(job, selection.workers);
      census.reset();
      selection.waiting_for = job.setback ? job.setback->waiting_for : "its plan.";
    } else if (selection.fits_pool && head_of_queue == nullptr) {
      head_of_queue = &job;
    }
    if (selection.waiting_for != job.waiting_for) {
      job.waiting_for = std::move(selection.waiting_for);
      effects_.emplace_back(JobChanged{job.id()});
    }
  }
  if (head_of_queue == nullptr) GrowOneJob();
}

WorkerSelection StateMachine::SelectFor(const JobRecord& job, const PoolCensus& census) const {
  if (job.attempt) return {.waiting_for = "the workers of its last attempt."};
  if (job.planning_since) return {.waiting_for = "its plan.", .fits_pool = false};
  if (now_.uptime < job.restart_at && job.generation() == 0) {
    return {.waiting_for = "the pool's workers to call the coordinator, which has just started."};
  }
  if (now_.uptime < job.restart_at) {
    const std::chrono::duration<double> pause = job.restart_at - job.interrupted_at;
    return {.waiting_for = fmt::format("a pause of {:g} seconds before restart {} of {} in a row.",
                                       pause.count(), job.state.restarts_in_a_row(),
                                       job.bulk.spec->restart().max_restarts())};
  }
  WorkerSelection selection =
      pool_.Select(DemandOf(job, now_.uptime, options_.deadlines), census, now_.uptime);
  if (selection.workers.empty()) {
    if (!selection.fits_pool && !last_exit_.cause().empty()) {
      selection.waiting_for += " The " + ErrorText(last_exit_, "");
    }
    return selection;
  }
  // When its neighbours have gone, the memory that a new job waits for is back.
  const bool is_set_back = job.setback && now_.uptime < job.setback->until &&
                           (job.setback->needs_more_workers || job.generation() > 0 ||
                            HasBusyNeighbour(pool_, selection.workers));
  if (!is_set_back) return selection;
  return {.waiting_for = job.setback->waiting_for, .fits_pool = !job.setback->needs_more_workers};
}

void StateMachine::Reserve(JobRecord& job, const std::vector<WorkerId>& workers) {
  effects_.emplace_back(PlanJob{.job_id = job.id(),
                                .out_dir = job.submission.out_dir(),
                                .bulk = job.bulk,
                                .data = job.data,
                                .sync_interval_batches = job.wishes.sync().interval_batches(),
                                .hardware = HardwareOf(pool_, workers)});
  job.planning_since = now_.uptime;
  job.reservation = Reservation{workers, HasBusyNeighbour(pool_, workers)};
  for (int rank = 0; rank < std::ssize(workers); ++rank) {
    PoolWorker& worker = *pool_.Find(workers[rank]);
    worker.job_id = job.id();
    worker.rank = rank;
  }
}

void StateMachine::Unreserve(JobRecord& job) {
  if (!job.reservation) return;
  for (const WorkerId id : job.reservation->workers)
    Release(id);
  job.reservation.reset();
}

void StateMachine::Handle(const JobPlanned& event) {
  JobRecord& job = MutableJob(event.job_id);
  job.planning_since.reset();
  should_schedule_ = true;
  if (job.has_verdict()) return;
  if (!event.error.empty()) {
    Conclude(job, v1::Job::FAILED, event.error);
    return;
  }
  job.data = event.data;
  if (!job.reservation) return;

  const Reservation reservation = *job.reservation;
  const std::string obstacle = WhyPeersCannotMeet(pool_, reservation.workers);
  if (!obstacle.empty()) {
    Conclude(job, v1::Job::FAILED, obstacle);
  } else if (event.plan->stored.report().refusal().empty()) {
    job.reservation.reset();
    job.bulk.plan = event.plan;
    Start(job, reservation.workers);
  } else {
    Unreserve(job);
    Reject(job, event, reservation);
  }
}

// The job does not fit these workers' memory, which is its end unless something may yet change.
void StateMachine::Reject(JobRecord& job, const JobPlanned& event, const Reservation& reservation) {
  const v1::PlanReport& report = event.plan->stored.report();
  const int size = static_cast<int>(reservation.workers.size());
  const int last_size = job.state.shown().workers_size();
  const Uptime replan_at = now_.uptime + kReplanInterval;
  // The processes of its last attempt may still be giving theirs back.
  const bool has_just_run =
      job.generation() > 0 && now_.uptime - job.interrupted_at < options_.deadlines.afresh;
  if (FitsEmptyMemories(report) && (reservation.has_busy_neighbour || has_just_run)) {
    job.setback = PlanSetback{"memory, which other jobs on the same hosts hold.", replan_at};
  } else if (job.generation() > 0 && size > last_size) {
    job.largest_size = last_size;
    Warn(fmt::format("job {} cannot grow to {} workers: {}", job.id(), size, report.refusal()));
  } else if (size < std::max(last_size, job.submission.worker_count())) {
    job.setback = PlanSetback{fmt::format("more than {} workers: {}", size, report.refusal()),
                              replan_at, /*needs_more_workers=*/true};
  } else {
    if (job.generation() == 0) job.bulk.plan = event.plan;
    Conclude(job, v1::Job::FAILED, report.refusal());
  }
}

void StateMachine::Start(JobRecord& job, const std::vector<WorkerId>& workers) {
  const PoolWorker& first = *pool_.Find(workers[0]);
  const int size = static_cast<int>(workers.size());
  stored::State& state = job.state;
  v1::Job& shown = *state.mutable_shown();
  if (job.generation() == 0) {
    SettleSizes(job, first.identity.launch(), size);
    *shown.mutable_start_time() = TimestampOf(now_.wall);
    if (job.submission.replicas() > 1) {
      shown.mutable_sync()->set_revision(job.wishes.sync().revision());
      shown.mutable_sync()->set_interval_batches(job.wishes.sync().interval_batches());
    }
  }
  shown.set_generation(shown.generation() + 1);
  shown.set_state(v1::Job::RUNNING);
  shown.set_phase(v1::Progress::STARTING);
  state.set_wanted_workers(size);
  state.set_store_address(first.store_address);

  std::vector<Attempt::Rank> ranks;
  for (const WorkerId id : workers) {
    ranks.push_back(RankOf(id, *pool_.Find(id)));
    *state.add_holders() = ranks.back().holder;
  }
  job.attempt = MakeAttempt(job, std::move(ranks));
  ShowAttempt(job, shown);
  jobs_with_attempts_.insert(IndexOf(job.id()));
  job.offered_schedule = job.wishes.sync();
  job.setback.reset();
  job.waiting_for.clear();
  Touch(job);
  effects_.emplace_back(JobChanged{job.id()});
  Log(fmt::format("job {} started with world size {}, as generation {}", job.id(), size,
                  job.generation()));
}

// One at a time, so that two do not stop for the same spare workers.
void StateMachine::GrowOneJob() {
  const auto is_stopping = [&](size_t index) { return jobs_[index].attempt->stop_requested(); };
  if (std::ranges::any_of(jobs_with_attempts_, is_stopping)) return;
  for (const size_t index : jobs_with_attempts_) {
    JobRecord& job = jobs_[index];
    if (!job.is_running()) continue;
    const int size = SizeToGrowTo(job, pool_, now_.uptime, options_.deadlines);
    if (size == 0) continue;
    job.state.set_wanted_workers(size);
    job.attempt->StopToGrow(size);
    ReviseOrders(job);
    return;
  }
}

}  // namespace tessera
