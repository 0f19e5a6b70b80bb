#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "proto/worker_service.pb.h"

namespace tessera {

class JobThread;

// Runs one rank of a job, under the contract of RunJob (pipeline/train/run_job.h). It owns
// `store_socket`.
using JobRunner = std::function<v1::Progress(const v1::Assignment& assignment, int store_socket,
                                             JobThread& thread)>;

// Runs one assignment on a thread of its own, and keeps account of it. Thread-safe.
class JobThread {
 public:
  // `on_end` is called on that thread, once status() shows how the run ended.
  JobThread(JobRunner runner, const v1::WorkerOrders& orders, int store_socket,
            std::function<void()> on_end);
  // Asks the run to stop, and waits for it.
  ~JobThread();

  // For the run.
  bool StopRequested() const { return stop_requested_; }
  v1::SyncSchedule RequestedSyncSchedule() const;
  void Report(const v1::Progress& progress);
  // Ends the attempt as if the run had thrown this, though it may never return. Only for a GPU,
  // whose worker starts afresh after a failure and so does not wait for the thread.
  void Fail(const std::exception_ptr& failure);

  // For its owner.
  void RequestStop() { stop_requested_ = true; }
  void RequestSyncSchedule(const v1::SyncSchedule& schedule);
  bool Runs(const v1::Assignment& assignment) const;
  v1::AttemptStatus status() const;

 private:
  void Run(const JobRunner& runner, int store_socket);
  // Only the first call counts.
  void End(v1::AttemptStatus::State state, const std::string& error);

  const v1::Assignment assignment_;
  const std::function<void()> on_end_;
  std::atomic<bool> stop_requested_ = false;
  mutable std::mutex mutex_;
  v1::AttemptStatus status_;
  v1::SyncSchedule sync_schedule_;
  std::jthread thread_;
};

}  // namespace tessera
