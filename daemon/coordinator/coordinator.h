#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>

#include "daemon/coordinator/state_machine.h"
#include "proto/job_service.pb.h"

namespace tessera {

// The methods of these two are called with the coordinator's lock held. They must return at once,
// and must not call the coordinator.
class JobWatcher {
 public:
  virtual ~JobWatcher() = default;
  // `job` has its `spec` and `plan` only when it has ended, which is the last call.
  virtual void Show(std::shared_ptr<const v1::Job> job) = 0;
};

class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  virtual void Send(v1::WorkerOrders orders) = 0;
  // The last call.
  virtual void Dismiss(const std::string& reason) = 0;
};

// The shell around the state machine: its clock, its timer and its files. Thread-safe; no file is
// touched with the lock held. Methods throw Refusal.
class Coordinator {
 public:
  // Makes `state_dir` if need be. Throws std::runtime_error if it cannot be written.
  Coordinator(const std::filesystem::path& state_dir, const Deadlines& deadlines);
  ~Coordinator();

  // As in JobService.
  v1::Job CreateJob(const v1::CreateJobRequest& request);
  v1::Job GetJob(const std::string& id);
  v1::ListJobsResponse ListJobs(const v1::ListJobsRequest& request);
  v1::Job CancelJob(const std::string& id);
  v1::Job SetSyncInterval(const v1::SetSyncIntervalRequest& request);
  v1::ListWorkersResponse ListWorkers(const v1::ListWorkersRequest& request);

  // Shows the job now and at each change. `watcher` must live until Unwatch has returned.
  void Watch(const std::string& job_id, JobWatcher& watcher);
  void Unwatch(const std::string& job_id, JobWatcher& watcher);

  // `link` must live until Disconnect has returned.
  WorkerId Join(const v1::WorkerIdentity& identity, WorkerLink& link);
  void Report(WorkerId worker, const v1::WorkerStatus& status);
  void Disconnect(WorkerId worker);

  // Ends the live jobs, dismisses the workers, and waits until the jobs are saved. Afterwards new
  // jobs and workers are refused.
  void Shutdown();

 private:
  // These need the lock.
  Instant Now();
  void Apply(const Event& event);
  void CarryOut(SendOrders& effect);
  void CarryOut(DismissWorker& effect);
  void CarryOut(SaveJob& effect);
  void CarryOut(JobChanged& effect);
  void CarryOut(LogLine& effect);
  std::shared_ptr<const v1::Job> ViewForWatchers(const std::string& job_id) const;

  void TickUntilStopped(const std::stop_token& stop);
  void SaveUntilStopped(const std::stop_token& stop);

  const std::filesystem::path jobs_dir_;

  std::mutex mutex_;
  std::condition_variable_any saves_changed_;
  StateMachine machine_;
  std::chrono::steady_clock::time_point last_reading_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration uptime_{};
  WorkerId last_worker_id_ = 0;
  std::unordered_map<WorkerId, WorkerLink*> links_;
  std::multimap<std::string, JobWatcher*> watchers_;
  std::deque<v1::Job> unsaved_jobs_;

  std::jthread ticker_;
  std::jthread saver_;
};

}  // namespace tessera
