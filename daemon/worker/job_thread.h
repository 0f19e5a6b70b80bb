#pragma once

#include <atomic>
#include <functional>
#include <mutex>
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
  JobThread(JobRunner runner, v1::Assignment assignment, int store_socket,
            std::function<void()> on_end);
  // Asks the run to stop, and waits for it.
  ~JobThread();

  // For the run.
  bool StopRequested() const { return stop_requested_; }
  void Report(const v1::Progress& progress);

  // For its owner.
  void RequestStop() { stop_requested_ = true; }
  bool Runs(const v1::Assignment& assignment) const;
  v1::AttemptStatus status() const;

 private:
  void Run(const JobRunner& runner, int store_socket);

  const v1::Assignment assignment_;
  std::atomic<bool> stop_requested_ = false;
  mutable std::mutex mutex_;
  v1::AttemptStatus status_;
  std::jthread thread_;
};

}  // namespace tessera
