#include "daemon/coordinator/state_machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "daemon/coordinator/refusal.h"
#include "daemon/coordinator/restart_policy.h"

namespace tessera {
namespace {

constexpr Uptime kStoreRetryInterval = std::chrono::seconds(1);
constexpr Uptime kSaveRetryInterval = std::chrono::seconds(1);
constexpr int kMostSaveFailures = 8;
constexpr std::chrono::seconds kLongestSave{60};
// A longer queue is gone through only at ticks.
constexpr size_t kLongQueue = 100;

template <typename Map>
const typename Map::mapped_type* FindIn(const Map& map, const std::string& key) {
  const auto entry = map.find(key);
  return entry == map.end() ? nullptr : &entry->second;
}

JobStorage::Write ContentsOfWrite(const JobRecord& job) {
  return {.running_generation = job.is_running() ? job.generation() : 0,
          .has_verdict = job.has_verdict(),
          .is_saved = job.state.verdict().is_saved(),
          .answers = job.operations.answered(),
          .plan = job.bulk.plan};
}

}  // namespace

StateMachine::StateMachine(MachineOptions options)
    : options_(std::move(options)),
      pool_(options_.version, options_.deadlines),
      launchers_(options_.deadlines) {}

Effects StateMachine::Apply(const Event& event, const Instant& now) {
  now_ = now;
  std::visit([this](const auto& alternative) { Handle(alternative); }, event);
  const bool has_time = live_jobs_.size() <= kLongQueue || std::holds_alternative<Tick>(event);
  if (std::exchange(should_schedule_, false) && has_time && !shutting_down_) Schedule();
  StoreTouchedJobs();
  return std::exchange(effects_, {});
}

const JobRecord* StateMachine::FindJob(const std::string& id) const {
  const size_t* index = FindIn(jobs_by_id_, id);
  return index == nullptr ? nullptr : &jobs_[*index];
}

const JobRecord* StateMachine::FindJobByRequest(const std::string& request_id) const {
  const size_t* index = FindIn(jobs_by_request_id_, request_id);
  return index == nullptr ? nullptr : &jobs_[*index];
}

const JobRecord* StateMachine::FindLiveJobInFolder(const std::string& out_dir) const {
  const size_t* index = FindIn(live_jobs_by_folder_, out_dir);
  return index == nullptr ? nullptr : &jobs_[*index];
}

const std::string* StateMachine::FindOperationByRequest(const std::string& request_id) const {
  return FindIn(operations_by_request_id_, request_id);
}

const JobRecord& StateMachine::job(const std::string& id) const {
  return jobs_[IndexOf(id)];
}

void StateMachine::CheckOpen() const {
  if (shutting_down_) {
    throw Refusal(Refusal::Reason::kShuttingDown, "the coordinator is shutting down.");
  }
}

bool StateMachine::IsSettled() const {
  return std::ranges::all_of(live_jobs_, [&](size_t index) {
    const JobRecord& job = jobs_[index];
    return !job.storage.error.empty() || (!job.storage.write && !job.has_verdict());
  });
}

void StateMachine::Handle(const JobSubmitted& event) {
  Log(fmt::format("job {} was submitted", Add(NewRecord(event)).id()));
  should_schedule_ = true;
}

void StateMachine::Handle(const WishesChanged& event) {
  JobRecord& job = MutableJob(event.job_id);
  if (job.has_verdict()) return;
  const stored::Wishes earlier = std::exchange(job.wishes, event.wishes);
  effects_.emplace_back(JobChanged{job.id()});
  if (job.wishes.sync().revision() != earlier.sync().revision()) {
    Log(fmt::format("job {} was given the sync interval {}", job.id(),
                    job.wishes.sync().interval_batches()));
    if (job.is_running()) OfferNextSchedule(job);
  }
  if (!job.wishes.cancel() || earlier.cancel()) return;
  if (job.is_running()) {
    job.attempt->Cancel(now_.uptime);
    ReviseOrders(job);
  } else {
    Conclude(job, v1::Job::CANCELLED);
  }
}

void StateMachine::Handle(const CheckpointRequested& event) {
  const v1::OperationMetadata& metadata = event.operation.metadata();
  JobRecord& job = MutableJob(metadata.job_id());
  job.operations.Add(event.operation);
  if (!metadata.request_id().empty()) {
    operations_by_request_id_[metadata.request_id()] = event.operation.name();
  }
  if (job.has_verdict()) AnswerOperationsAtEnd(job);
  if (job.is_running()) ReviseOrders(job);
}

void StateMachine::Handle(const JobRestored& event) {
  JobRecord record = NewRecord({event.submission, event.bulk});
  if (event.bulk.spec) record.bulk.spec_bytes = event.bulk.spec->SpaceUsedLong();
  record.state = event.state;
  if (event.wishes.ByteSizeLong() > 0) record.wishes = event.wishes;
  if (record.has_verdict()) record.wishes = record.state.verdict().wishes();
  for (const v1::Operation& operation : event.operations) {
    record.operations.Add(operation);
    const std::string& request_id = operation.metadata().request_id();
    if (!request_id.empty()) operations_by_request_id_[request_id] = operation.name();
  }
  record.storage.durable = ContentsOfWrite(record);
  JobRecord& job = Add(std::move(record));

  if (job.has_verdict()) {
    AnswerOperationsAtEnd(job);
    if (!job.has_ended()) BeginSave(job);
  } else if (!job.state.holders().empty()) {
    Resume(job);
  } else if (job.wishes.cancel()) {
    Conclude(job, v1::Job::CANCELLED);
  } else if (job.generation() > 0) {
    job.interrupted_at = now_.uptime;
    job.restart_at = now_.uptime + BackoffOf(job);
  } else if (job.submission.worker_count() == 0 || job.submission.min_worker_count() > 0) {
    // Its size must not depend on which workers are the first to call again.
    job.restart_at = now_.uptime + options_.deadlines.reconnect;
  }
}

void StateMachine::Handle(const JobStored& event) {
  JobRecord& job = MutableJob(event.job_id);
  JobStorage& storage = job.storage;
  JobStorage::Write write = *std::exchange(storage.write, std::nullopt);
  if (std::exchange(storage.error, event.error) != event.error) {
    effects_.emplace_back(JobChanged{job.id()});
    if (!event.error.empty()) {
      Warn(fmt::format("job {} waits for its state to be stored: {}", job.id(), event.error));
    }
  }
  if (!event.error.empty()) {
    storage.retry_at = now_.uptime + kStoreRetryInterval;
    Touch(job);
    return;
  }

  const JobStorage::Write before = std::exchange(storage.durable, std::move(write));
  const JobStorage::Write& durable = storage.durable;
  job.operations.MarkDurable(durable.answers);
  if (job.is_running() && durable.running_generation != before.running_generation) {
    ReviseOrders(job);
  }
  if (job.attempt_is_over && durable.running_generation == 0) ReleaseWorkers(job);
  if (durable.has_verdict && !before.has_verdict) BeginSave(job);
  if (durable.is_saved && !before.is_saved) Retire(job);
}

void StateMachine::Handle(const JobSaved& event) {
  const auto entry = saves_.find(IndexOf(event.job_id));
  if (entry == saves_.end()) return;  // It has missed its deadline.
  Save& save = entry->second;
  if (event.is_transient && ++save.failures < kMostSaveFailures) {
    save.retry_at = now_.uptime + kSaveRetryInterval;
  } else {
    EndSave(jobs_[entry->first], event.error);
  }
}

void StateMachine::Handle(const Tick& /*event*/) {
  TendSaves();
  if (shutting_down_) return;
  RemoveSilentWorkers();
  for (const size_t index : jobs_with_attempts_)
    Judge(jobs_[index]);
  launchers_.Expire(now_.uptime);
  should_schedule_ = true;
}

void StateMachine::Handle(const ShutdownRequested& event) {
  shutting_down_ = true;
  for (const size_t index : live_jobs_) {
    JobRecord& job = jobs_[index];
    if (job.has_verdict()) continue;
    if (!options_.is_private) {
      // So that the next coordinator shows the last step even before the ranks have called.
      if (job.is_running()) Touch(job);
    } else if (job.wishes.cancel()) {
      Conclude(job, v1::Job::CANCELLED);
    } else {
      Conclude(job, v1::Job::FAILED, event.error);
    }
  }
  while (!pool_.workers().empty()) {
    RemoveWorker(pool_.workers().begin()->first, "was dismissed: the coordinator is shutting down");
  }
}

JobRecord& StateMachine::Add(JobRecord record) {
  const size_t index = jobs_.size();
  JobRecord& job = jobs_.emplace_back(std::move(record));
  const stored::Submission& submission = job.submission;
  jobs_by_id_[job.id()] = index;
  if (!submission.request_id().empty()) jobs_by_request_id_[submission.request_id()] = index;
  if (!job.has_ended()) {
    live_jobs_.insert(index);
    live_spec_bytes_ += job.bulk.spec_bytes;
    live_jobs_by_folder_[submission.out_dir()] = index;
  }
  return job;
}

size_t StateMachine::IndexOf(const std::string& job_id) const {
  const size_t* index = FindIn(jobs_by_id_, job_id);
  if (index == nullptr) {
    throw Refusal(Refusal::Reason::kJobNotFound,
                  fmt::format("no job has the id \"{}\". `tessera list` shows the jobs.", job_id));
  }
  return *index;
}

void StateMachine::Conclude(JobRecord& job, v1::Job::State state, const std::string& error) {
  stored::Verdict& verdict = *job.state.mutable_verdict();
  verdict.set_state(state);
  verdict.set_error(error);
  *verdict.mutable_time() = TimestampOf(now_.wall);
  *verdict.mutable_wishes() = job.wishes;
  if (job.is_running()) EndAttempt(job);
  Unreserve(job);
  AnswerOperationsAtEnd(job);
  Touch(job);
  should_schedule_ = true;
}

void StateMachine::AnswerOperationsAtEnd(JobRecord& job) {
  const v1::Job& shown = job.state.shown();
  const v1::Job::State state = job.state.verdict().state();
  const v1::Checkpoint& latest = shown.checkpoints().latest();
  const bool holds_all =
      state != v1::Job::FAILED && shown.checkpoints().has_latest() && latest.step() == shown.step();
  const std::string why_not = fmt::format("job {} ended as {} before it wrote the checkpoint.",
                                          job.id(), v1::Job::State_Name(state));
  if (job.operations.AnswerAll(holds_all ? &latest : nullptr, why_not, TimestampOf(now_.wall))) {
    Touch(job);
  }
}

void StateMachine::BeginSave(const JobRecord& job) {
  saves_[IndexOf(job.id())] = {.deadline = now_.uptime + kLongestSave};
  effects_.emplace_back(SaveJob{SummarizeEnded(job), job.bulk});
}

void StateMachine::TendSaves() {
  for (auto next = saves_.begin(); next != saves_.end();) {
    auto& [index, save] = *next++;
    JobRecord& job = jobs_[index];
    if (now_.uptime >= save.deadline) {
      EndSave(job, fmt::format("cannot write {}/job.json within {} seconds. Check its file system.",
                               job.submission.out_dir(), kLongestSave.count()));
    } else if (save.retry_at && now_.uptime >= *save.retry_at) {
      save.retry_at.reset();
      effects_.emplace_back(SaveJob{SummarizeEnded(job), job.bulk});
    }
  }
}

void StateMachine::EndSave(JobRecord& job, const std::string& error) {
  saves_.erase(IndexOf(job.id()));
  stored::Verdict& verdict = *job.state.mutable_verdict();
  verdict.set_is_saved(true);
  if (!error.empty() && error != verdict.error()) {
    verdict.set_state(v1::Job::FAILED);
    verdict.set_error(verdict.error().empty() ? error : verdict.error() + "; also, " + error);
  }
  Touch(job);
}

void StateMachine::Retire(JobRecord& job) {
  live_spec_bytes_ -= job.bulk.spec_bytes;
  live_jobs_.erase(IndexOf(job.id()));
  live_jobs_by_folder_.erase(job.submission.out_dir());
  job.bulk = {};
  job.data = nullptr;
  job.storage.durable.plan = nullptr;
  const stored::Verdict& verdict = job.state.verdict();
  effects_.emplace_back(JobChanged{job.id()});
  Log(fmt::format("job {} ended as {}{}{}", job.id(), v1::Job::State_Name(verdict.state()),
                  verdict.error().empty() ? "" : ": ", verdict.error()));
}

void StateMachine::Touch(const JobRecord& job) {
  touched_jobs_.insert(IndexOf(job.id()));
}

void StateMachine::StoreTouchedJobs() {
  for (auto entry = touched_jobs_.begin(); entry != touched_jobs_.end();) {
    JobRecord& job = jobs_[*entry];
    if (job.storage.write || now_.uptime < job.storage.retry_at) {
      ++entry;
      continue;
    }
    entry = touched_jobs_.erase(entry);
    job.storage.write = ContentsOfWrite(job);
    StoreJob effect{.job_id = job.id(),
                    .state = job.state,
                    .plan = job.bulk.plan == job.storage.durable.plan ? nullptr : job.bulk.plan,
                    .answers = job.operations.AnswersToStore()};
    if (job.is_running()) ShowAttempt(job, *effect.state.mutable_shown());
    effects_.emplace_back(std::move(effect));
  }
}

void StateMachine::Log(std::string text) {
  effects_.emplace_back(LogLine{std::move(text)});
}

void StateMachine::Warn(std::string text) {
  effects_.emplace_back(LogLine{std::move(text), /*is_warning=*/true});
}

}  // namespace tessera
