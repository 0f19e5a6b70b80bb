#include "daemon/coordinator/coordinator.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "daemon/coordinator/job_folder.h"
#include "daemon/coordinator/refusal.h"
#include "daemon/coordinator/submission.h"
#include "daemon/planner/sampling.h"
#include "proto/message_json.h"
#include "version.h"

namespace tessera {
namespace {

constexpr auto kTickInterval = std::chrono::milliseconds(100);

// A longer gap between two readings of the clock means that this process was stopped or starved.
// It could not hear its workers then, so the gap does not count against their deadlines.
constexpr std::chrono::steady_clock::duration kLongestGap = std::chrono::seconds(1);

int PageSize(int requested) {
  constexpr int kDefault = 100;
  constexpr int kLargest = 1000;
  if (requested < 0) {
    throw Refusal(Refusal::Reason::kInvalidRequest,
                  fmt::format("page_size: {} is negative.", requested), "page_size");
  }
  return requested == 0 ? kDefault : std::min(requested, kLargest);
}

// A token is the key of the page's first entry.
int64_t PageStart(const std::string& token) {
  if (token.empty()) return 0;
  int64_t start = 0;
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), start);
  if (error != std::errc() || end != token.data() + token.size() || start < 0) {
    throw Refusal(Refusal::Reason::kInvalidRequest,
                  "page_token: it is not the next_page_token of an earlier page.", "page_token");
  }
  return start;
}

// Returns what went wrong, if anything.
std::string WriteJobFile(const v1::Job& job) {
  try {
    MakeFolder(job.out_dir());
    ReplaceFile(std::filesystem::path(job.out_dir()) / "job.json", ToJson(job));
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

Coordinator::Coordinator(const std::filesystem::path& state_dir, const Deadlines& deadlines)
    : jobs_dir_(std::filesystem::absolute(state_dir / "jobs")), machine_(kVersion, deadlines) {
  MakeFolder(jobs_dir_.parent_path());
  ticker_ = std::jthread([this](const std::stop_token& stop) { TickUntilStopped(stop); });
  saver_ = std::jthread([this](const std::stop_token& stop) { SaveUntilStopped(stop); });
}

Coordinator::~Coordinator() {
  Shutdown();
}

v1::Job Coordinator::CreateJob(const v1::CreateJobRequest& request) {
  // A repeated request gets its answer even if its files have gone since.
  const uint64_t hash = HashOf(request);
  const auto find_earlier = [&] { return machine_.FindRequest(request.request_id(), hash); };
  std::unique_lock lock(mutex_);
  if (const JobRecord* earlier = find_earlier()) return Describe(*earlier);
  lock.unlock();

  JobSubmitted submission = PrepareSubmission(request, jobs_dir_);
  if (request.validate_only()) {
    lock.lock();
    machine_.CheckSubmission(submission);
    submission.job_id.clear();
    if (request.out_dir().empty()) submission.out_dir.clear();
    return Describe({.submission = std::move(submission), .create_time = Now().wall});
  }

  MakeJobFolder(submission);
  submission.data = SampleData(submission.spec);
  const std::string job_id = submission.job_id;
  lock.lock();
  if (const JobRecord* earlier = find_earlier()) return Describe(*earlier);
  Apply(std::move(submission));
  return Describe(machine_.job(job_id));
}

v1::Job Coordinator::GetJob(const std::string& id) {
  const std::lock_guard lock(mutex_);
  return Describe(machine_.job(id));
}

v1::ListJobsResponse Coordinator::ListJobs(const v1::ListJobsRequest& request) {
  const int page_size = PageSize(request.page_size());
  size_t next = PageStart(request.page_token());
  v1::ListJobsResponse page;
  const std::lock_guard lock(mutex_);
  const std::deque<JobRecord>& jobs = machine_.jobs();
  for (; next < jobs.size() && page.jobs_size() < page_size; ++next) {
    *page.add_jobs() = Summarize(jobs[next]);
  }
  if (next < jobs.size()) page.set_next_page_token(std::to_string(next));
  return page;
}

v1::Job Coordinator::CancelJob(const std::string& id) {
  constexpr auto kLongestWaitForSave = std::chrono::seconds(10);
  std::unique_lock lock(mutex_);
  Apply(CancelRequested{id});
  const JobRecord& job = machine_.job(id);
  saves_changed_.wait_for(lock, kLongestWaitForSave, [&] { return !job.verdict || job.saved; });
  return Describe(job);
}

v1::Job Coordinator::SetSyncInterval(const v1::SetSyncIntervalRequest& request) {
  if (!request.has_interval_batches()) {
    throw Refusal(Refusal::Reason::kInvalidRequest,
                  "interval_batches: it is missing. Give a number, or 0 to turn syncs off.",
                  "interval_batches");
  }
  const std::lock_guard lock(mutex_);
  Apply(SyncIntervalRequested{request.id(), request.interval_batches()});
  return Summarize(machine_.job(request.id()));
}

v1::ListWorkersResponse Coordinator::ListWorkers(const v1::ListWorkersRequest& request) {
  const int page_size = PageSize(request.page_size());
  const WorkerId start = PageStart(request.page_token());
  v1::ListWorkersResponse page;
  const std::lock_guard lock(mutex_);
  const std::map<WorkerId, PoolWorker>& workers = machine_.pool().workers();
  auto next = workers.lower_bound(start);
  for (; next != workers.end() && page.workers_size() < page_size; ++next) {
    *page.add_workers() = Describe(next->second);
  }
  if (next != workers.end()) page.set_next_page_token(std::to_string(next->first));
  return page;
}

void Coordinator::Watch(const std::string& job_id, JobWatcher& watcher) {
  const std::lock_guard lock(mutex_);
  watcher.Show(ViewForWatchers(job_id));
  watchers_.emplace(job_id, &watcher);
}

void Coordinator::Unwatch(const std::string& job_id, JobWatcher& watcher) {
  const std::lock_guard lock(mutex_);
  const auto [begin, end] = watchers_.equal_range(job_id);
  const auto entry = std::find_if(begin, end, [&](auto& each) { return each.second == &watcher; });
  if (entry != end) watchers_.erase(entry);
}

WorkerId Coordinator::Join(const v1::WorkerIdentity& identity, WorkerLink& link) {
  const std::lock_guard lock(mutex_);
  const WorkerId worker = ++last_worker_id_;
  links_[worker] = &link;
  try {
    Apply(WorkerJoined{worker, identity});
  } catch (const Refusal& refusal) {
    links_.erase(worker);
    spdlog::info("worker with pid {} on {} was refused: {}", identity.pid(), identity.host(),
                 refusal.what());
    throw;
  }
  return worker;
}

void Coordinator::Report(WorkerId worker, const v1::WorkerStatus& status) {
  const std::lock_guard lock(mutex_);
  Apply(WorkerReported{worker, status});
}

void Coordinator::Disconnect(WorkerId worker) {
  const std::lock_guard lock(mutex_);
  Apply(WorkerDisconnected{worker});
}

void Coordinator::Shutdown() {
  std::unique_lock lock(mutex_);
  Apply(ShutdownRequested{});
  saves_changed_.wait(lock, [&] { return !machine_.has_live_jobs(); });
}

Instant Coordinator::Now() {
  const auto reading = std::chrono::steady_clock::now();
  uptime_ += std::min(reading - std::exchange(last_reading_, reading), kLongestGap);
  return {.uptime = std::chrono::floor<Uptime>(uptime_), .wall = std::chrono::system_clock::now()};
}

void Coordinator::Apply(const Event& event) {
  for (Effect& effect : machine_.Apply(event, Now())) {
    std::visit([this](auto& alternative) { CarryOut(alternative); }, effect);
  }
}

void Coordinator::CarryOut(SendOrders& effect) {
  links_.at(effect.worker)->Send(std::move(effect.orders));
}

void Coordinator::CarryOut(DismissWorker& effect) {
  links_.extract(effect.worker).mapped()->Dismiss(effect.reason);
}

void Coordinator::CarryOut(SaveJob& effect) {
  unsaved_jobs_.push_back(std::move(effect.job));
  saves_changed_.notify_all();
}

void Coordinator::CarryOut(JobChanged& effect) {
  const auto [begin, end] = watchers_.equal_range(effect.job_id);
  if (begin == end) return;
  const std::shared_ptr<const v1::Job> job = ViewForWatchers(effect.job_id);
  for (auto entry = begin; entry != end; ++entry)
    entry->second->Show(job);
}

void Coordinator::CarryOut(LogLine& effect) {
  spdlog::info("{}", effect.text);
}

std::shared_ptr<const v1::Job> Coordinator::ViewForWatchers(const std::string& job_id) const {
  const JobRecord& job = machine_.job(job_id);
  return std::make_shared<const v1::Job>(job.saved ? Describe(job) : Summarize(job));
}

void Coordinator::TickUntilStopped(const std::stop_token& stop) {
  std::condition_variable_any timer;
  std::unique_lock lock(mutex_);
  while (!timer.wait_for(lock, stop, kTickInterval, [&] { return stop.stop_requested(); })) {
    Apply(Tick{});
  }
}

void Coordinator::SaveUntilStopped(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (saves_changed_.wait(lock, stop, [&] { return !unsaved_jobs_.empty(); })) {
    const v1::Job job = std::move(unsaved_jobs_.front());
    unsaved_jobs_.pop_front();
    lock.unlock();
    std::string error = WriteJobFile(job);
    lock.lock();
    Apply(JobSaved{job.id(), std::move(error)});
    saves_changed_.notify_all();
  }
}

}  // namespace tessera
