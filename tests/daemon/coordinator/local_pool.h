#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "daemon/coordinator/coordinator.h"

namespace tessera {

// Throws std::runtime_error if it does not come to hold within a minute.
void AwaitCondition(const std::function<bool()>& condition);

// A worker on a thread of its own. It ends each job at once, but runs one named "endless" until it
// is told to stop.
class ThreadWorker : public WorkerLink {
 public:
  ThreadWorker(Coordinator& coordinator, int pid);

  void Send(const v1::WorkerOrders& orders, std::shared_ptr<const std::string> bulk) override;
  void Dismiss(const std::string& /*reason*/) override {}

 private:
  v1::WorkerStatus NextStatus();

  std::mutex mutex_;
  v1::WorkerOrders orders_;
  bool is_endless_ = false;
  std::jthread thread_;
};

// A real coordinator without gRPC, whose state is in a new folder.
struct LocalPool {
  LocalPool();
  ~LocalPool();

  // No worker may be in the pool.
  void Restart(const JobRoots& roots = {});
  // The job's folder has its name.
  v1::CreateJobRequest Request(const std::string& name, int worker_count = 1) const;
  v1::Job AwaitState(const std::string& id, v1::Job::State state);

  const std::filesystem::path folder;
  std::optional<Coordinator> coordinator;
};

}  // namespace tessera
