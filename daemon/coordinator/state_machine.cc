#include "daemon/coordinator/state_machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "daemon/coordinator/pool_hardware.h"
#include "daemon/coordinator/refusal.h"
#include "daemon/planner/planner.h"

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

v1::JobWorker DescribeRank(int rank, const v1::WorkerIdentity& identity) {
  v1::JobWorker description;
  description.set_rank(rank);
  description.set_host(identity.host());
  description.set_pid(identity.pid());
  description.set_launcher(identity.launcher());
  *description.mutable_device() = identity.device();
  return description;
}

v1::Assignment AssignmentOf(const JobRecord& job, int rank) {
  v1::Assignment assignment;
  assignment.set_job_id(job.submission.job_id);
  assignment.set_generation(job.attempt->generation());
  assignment.set_rank(rank);
  // The plan can be megabytes, and a rank that runs the job only needs to recognize it.
  if (job.attempt->ranks()[rank].has_reported) return assignment;
  *assignment.mutable_spec() = job.submission.spec;
  *assignment.mutable_plan() = ForWorkers(job.plan);
  assignment.set_out_dir(job.submission.out_dir);
  assignment.set_store_address(job.attempt->store_address());
  return assignment;
}

LogLine AboutWorker(const v1::WorkerIdentity& identity, std::string_view what) {
  return {fmt::format("worker with pid {} on {} {}", identity.pid(), identity.host(), what)};
}

}  // namespace

StateMachine::StateMachine(std::string version, const Deadlines& deadlines)
    : deadlines_(deadlines), pool_(std::move(version), deadlines.rejoin) {}

Effects StateMachine::Apply(const Event& event, const Instant& now) {
  now_ = now;
  std::visit([this](const auto& alternative) { Handle(alternative); }, event);
  return std::exchange(effects_, {});
}

void StateMachine::CheckSubmission(const JobSubmitted& submission) const {
  CheckOpen();
  for (const size_t index : live_jobs_) {
    const JobSubmitted& other = jobs_[index].submission;
    if (other.out_dir == submission.out_dir) {
      throw Refusal(Refusal::Reason::kOutDirInUse,
                    fmt::format("{} is the folder of job {}, which has not ended. Choose another "
                                "folder, or cancel that job.",
                                other.out_dir, other.job_id),
                    "out_dir");
    }
  }
}

const JobRecord* StateMachine::FindRequest(const std::string& request_id,
                                           uint64_t request_hash) const {
  const auto entry = jobs_by_request_id_.find(request_id);
  if (entry == jobs_by_request_id_.end()) return nullptr;
  const JobRecord& earlier = jobs_[entry->second];
  if (earlier.submission.request_hash != request_hash) {
    throw Refusal(Refusal::Reason::kRequestIdReused,
                  fmt::format("a different request with the id \"{}\" made job {}. Give each "
                              "request its own id.",
                              request_id, earlier.submission.job_id),
                  "request_id");
  }
  return &earlier;
}

const JobRecord& StateMachine::job(const std::string& id) const {
  return jobs_[IndexOf(id)];
}

void StateMachine::Handle(const JobSubmitted& event) {
  if (FindRequest(event.request_id, event.request_hash) != nullptr) return;
  CheckSubmission(event);
  const size_t index = jobs_.size();
  v1::SyncSchedule schedule;
  schedule.set_interval_batches(event.spec.parallel().sync_interval_batches());
  jobs_.push_back({.submission = event,
                   .create_time = now_.wall,
                   .sync_schedule = schedule,
                   .first_sync_schedule = schedule});
  jobs_by_id_[event.job_id] = index;
  if (!event.request_id.empty()) jobs_by_request_id_[event.request_id] = index;
  live_jobs_.push_back(index);
  effects_.emplace_back(LogLine{fmt::format("job {} was submitted", event.job_id)});
  Schedule();
}

void StateMachine::Handle(const CancelRequested& event) {
  JobRecord& job = jobs_[IndexOf(event.job_id)];
  if (job.verdict || job.cancel_requested) return;
  job.cancel_requested = true;
  effects_.emplace_back(JobChanged{event.job_id});
  if (!job.attempt) {
    Conclude(job, {.state = v1::Job::CANCELLED});
    Schedule();
    return;
  }
  job.attempt->RequestStop(now_.uptime);
  for (const Attempt::Rank& rank : job.attempt->ranks())
    ReviseOrders(rank.worker);
}

void StateMachine::Handle(const SyncIntervalRequested& event) {
  if (event.interval_batches < 0) {
    throw Refusal(Refusal::Reason::kInvalidRequest,
                  fmt::format("the interval {} is negative. Give a number of batches, or 0 to "
                              "turn syncs off.",
                              event.interval_batches),
                  "interval_batches");
  }
  JobRecord& job = jobs_[IndexOf(event.job_id)];
  if (job.verdict) {
    throw Refusal(Refusal::Reason::kJobEnded,
                  fmt::format("job {} has ended as {}, so it has no syncs to come. For a new job, "
                              "set parallel.sync_interval_batches.",
                              event.job_id, v1::Job::State_Name(job.verdict->state)));
  }
  v1::SyncSchedule& schedule = job.sync_schedule;
  if (job.submission.spec.parallel().replicas() == 1 ||
      schedule.interval_batches() == event.interval_batches) {
    return;
  }
  schedule.set_revision(schedule.revision() + 1);
  schedule.set_interval_batches(event.interval_batches);
  effects_.emplace_back(JobChanged{event.job_id});
  effects_.emplace_back(LogLine{
      fmt::format("job {} was given the sync interval {}", event.job_id, event.interval_batches)});
  if (!job.attempt) {
    job.first_sync_schedule = schedule;
    return;
  }
  for (const Attempt::Rank& rank : job.attempt->ranks())
    ReviseOrders(rank.worker);
}

void StateMachine::Handle(const JobSaved& event) {
  const size_t index = IndexOf(event.job_id);
  JobRecord& job = jobs_[index];
  if (!job.verdict || job.saved) return;
  job.saved = true;
  std::erase(live_jobs_, index);
  if (!event.error.empty()) {
    const std::string& earlier = job.verdict->error;
    job.verdict = {.error = earlier.empty() ? event.error : earlier + "; also, " + event.error};
  }
  const Verdict& verdict = *job.verdict;
  effects_.emplace_back(JobChanged{event.job_id});
  effects_.emplace_back(LogLine{fmt::format("job {} ended as {}{}{}", event.job_id,
                                            v1::Job::State_Name(verdict.state),
                                            verdict.error.empty() ? "" : ": ", verdict.error)});
  if (!job.attempt) return;
  for (const Attempt::Rank& rank : job.attempt->ranks()) {
    if (PoolWorker* worker = pool_.Find(rank.worker)) worker->job_id.clear();
    ReviseOrders(rank.worker);
  }
}

void StateMachine::Handle(const WorkerJoined& event) {
  CheckOpen();
  if (const std::optional<WorkerId> earlier_stay = pool_.CheckAdmission(event.identity)) {
    RemoveWorker(*earlier_stay, "lost its connection to the coordinator");
  }
  pool_.Add(event.worker, event.identity, now_.uptime);
  effects_.emplace_back(AboutWorker(event.identity, "joined"));
  ReviseOrders(event.worker);
  Schedule();
}

void StateMachine::Handle(const WorkerReported& event) {
  PoolWorker* worker = pool_.Find(event.worker);
  if (worker == nullptr) return;
  const v1::WorkerStatus& status = event.status;
  const bool was_idle = worker->IsIdle();
  worker->last_heard = now_.uptime;
  if (status.orders_revision() >= worker->reported_revision) {
    worker->reported_revision = status.orders_revision();
    worker->store_address = status.store_address();
    worker->memories.assign(status.memories().begin(), status.memories().end());
  }

  if (!worker->job_id.empty() && status.attempt().job_id() == worker->job_id) {
    JobRecord& job = jobs_[IndexOf(worker->job_id)];
    if (!job.verdict && status.attempt().generation() == job.attempt->generation()) {
      if (job.attempt->Record(worker->rank, status.attempt(), now_.uptime)) {
        effects_.emplace_back(JobChanged{worker->job_id});
      }
      Judge(job);
    }
  }

  if (!status.leaving().empty()) {
    RemoveWorker(event.worker, "left: " + status.leaving());
    Schedule();
  } else if (worker->reported_revision != worker->orders_revision) {
    SendCurrentOrders(event.worker);
  } else if (worker->IsIdle() && !was_idle) {
    Schedule();
  }
}

void StateMachine::Handle(const WorkerDisconnected& event) {
  if (pool_.Find(event.worker) == nullptr) return;
  RemoveWorker(event.worker, "died or lost its connection to the coordinator");
  Schedule();
}

void StateMachine::Handle(const Tick& /*event*/) {
  std::vector<WorkerId> silent;
  for (const auto& [id, worker] : pool_.workers()) {
    if (now_.uptime - worker.last_heard >= deadlines_.silence) silent.push_back(id);
  }
  for (const WorkerId id : silent) {
    const std::chrono::duration<double> seconds = deadlines_.silence;
    RemoveWorker(id, fmt::format("did not answer for {:g} seconds", seconds.count()));
  }
  for (const size_t index : live_jobs_)
    Judge(jobs_[index]);
  Schedule();
}

void StateMachine::Handle(const ShutdownRequested& /*event*/) {
  shutting_down_ = true;
  for (const size_t index : live_jobs_) {
    JobRecord& job = jobs_[index];
    if (job.verdict) continue;
    Conclude(job, job.cancel_requested ? Verdict{.state = v1::Job::CANCELLED}
                                       : Verdict{.error = "the coordinator was shut down"});
  }
  while (!pool_.workers().empty()) {
    RemoveWorker(pool_.workers().begin()->first, "was dismissed: the coordinator is shutting down");
  }
}

size_t StateMachine::IndexOf(const std::string& job_id) const {
  const auto entry = jobs_by_id_.find(job_id);
  if (entry == jobs_by_id_.end()) {
    throw Refusal(Refusal::Reason::kJobNotFound,
                  fmt::format("no job has the id \"{}\". `tessera list` shows the jobs.", job_id));
  }
  return entry->second;
}

void StateMachine::CheckOpen() const {
  if (shutting_down_) {
    throw Refusal(Refusal::Reason::kShuttingDown, "the coordinator is shutting down.");
  }
}

void StateMachine::Schedule() {
  const JobRecord* head_of_queue = nullptr;
  for (const size_t index : live_jobs_) {
    JobRecord& job = jobs_[index];
    if (job.attempt || job.verdict) continue;
    WorkerSelection selection;
    if (head_of_queue == nullptr) {
      selection = pool_.Select(job.submission.worker_count,
                               job.submission.spec.parallel().replicas(), now_.uptime);
      if (!selection.workers.empty()) selection.waiting_for = PlanAndStart(job, selection.workers);
      if (job.attempt || job.verdict) continue;
      if (selection.fits_pool) head_of_queue = &job;
    } else {
      selection.waiting_for =
          fmt::format("job {}, which is ahead in the queue.", head_of_queue->submission.job_id);
    }
    if (selection.waiting_for != job.waiting_for) {
      job.waiting_for = std::move(selection.waiting_for);
      effects_.emplace_back(JobChanged{job.submission.job_id});
    }
  }
}

std::string StateMachine::PlanAndStart(JobRecord& job, const std::vector<WorkerId>& workers) {
  constexpr char kMemory[] = "memory, which other jobs on the same hosts hold.";
  const bool may_get_more = HasBusyNeighbour(pool_, workers);
  if (may_get_more && now_.uptime < job.replan_at) return kMemory;
  v1::PlanReport report =
      MakePlan(job.submission.spec, job.submission.data, HardwareOf(pool_, workers));
  if (!report.refusal().empty() && may_get_more && FitsEmptyMemories(report)) {
    job.replan_at = now_.uptime + kReplanInterval;
    return kMemory;
  }
  job.forecast = std::move(*report.mutable_forecast());
  if (report.refusal().empty()) {
    job.plan = std::move(*report.mutable_plan());
    Start(job, workers);
  } else {
    Conclude(job, {.error = report.refusal()});
  }
  return "";
}

void StateMachine::Start(JobRecord& job, const std::vector<WorkerId>& workers) {
  const std::string& job_id = job.submission.job_id;
  std::vector<Attempt::Rank> ranks;
  for (const WorkerId id : workers) {
    PoolWorker& worker = *pool_.Find(id);
    worker.job_id = job_id;
    worker.rank = static_cast<int>(ranks.size());
    ranks.push_back({.worker = id, .description = DescribeRank(worker.rank, worker.identity)});
  }
  job.attempt.emplace(/*generation=*/1, std::move(ranks), pool_.Find(workers[0])->store_address);
  job.start_time = now_.wall;

  for (const WorkerId id : workers)
    ReviseOrders(id);
  effects_.emplace_back(JobChanged{job_id});
  effects_.emplace_back(
      LogLine{fmt::format("job {} started with world size {}", job_id, workers.size())});
}

void StateMachine::Judge(JobRecord& job) {
  if (!job.attempt || job.verdict) return;
  if (std::optional<Verdict> verdict = job.attempt->Decide(now_.uptime, deadlines_)) {
    Conclude(job, std::move(*verdict));
  }
}

void StateMachine::Conclude(JobRecord& job, Verdict verdict) {
  job.verdict = std::move(verdict);
  job.end_time = now_.wall;
  effects_.emplace_back(SaveJob{DescribeEnded(job)});
}

void StateMachine::RemoveWorker(WorkerId id, const std::string& how) {
  const PoolWorker& worker = *pool_.Find(id);
  effects_.emplace_back(AboutWorker(worker.identity, how));
  effects_.emplace_back(DismissWorker{id, "this worker " + how});
  if (!worker.job_id.empty()) {
    JobRecord& job = jobs_[IndexOf(worker.job_id)];
    job.attempt->Lose(worker.rank, how);
    Judge(job);
  }
  pool_.Remove(id, now_.uptime);
}

void StateMachine::ReviseOrders(WorkerId id) {
  PoolWorker* worker = pool_.Find(id);
  if (worker == nullptr) return;
  ++worker->orders_revision;
  SendCurrentOrders(id);
}

void StateMachine::SendCurrentOrders(WorkerId id) {
  const PoolWorker& worker = *pool_.Find(id);
  v1::WorkerOrders orders;
  orders.set_revision(worker.orders_revision);
  if (worker.job_id.empty()) {
    orders.set_action(v1::WorkerOrders::IDLE);
  } else {
    const JobRecord& record = job(worker.job_id);
    orders.set_action(record.attempt->stop_requested() ? v1::WorkerOrders::STOP
                                                       : v1::WorkerOrders::RUN);
    *orders.mutable_assignment() = AssignmentOf(record, worker.rank);
    *orders.mutable_sync_schedule() = record.sync_schedule;
  }
  effects_.emplace_back(SendOrders{id, std::move(orders)});
}

}  // namespace tessera
