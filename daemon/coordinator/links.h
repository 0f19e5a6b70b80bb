// How the coordinator reaches its watchers and workers. These methods are called with one of its
// locks held. They must return at once, and must not call the coordinator.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace tessera {

namespace v1 {
class WorkerOrders;
}  // namespace v1

// Names one stay of a worker in the pool. Later stays have greater ids.
using WorkerId = int64_t;

class JobWatcher {
 public:
  virtual ~JobWatcher() = default;
  // `job` is a v1::Job, serialized once for all watchers. It has its `spec` and `plan` only when it
  // has ended, which is the last call.
  virtual void Show(std::shared_ptr<const std::string> job, bool has_ended) = 0;
  // The last call, for a job that goes on.
  virtual void Dismiss(const std::string& reason) = 0;
};

class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  // `bulk`, unless null, is the rest of the message, serialized once for all of a job's ranks.
  virtual void Send(const v1::WorkerOrders& orders, std::shared_ptr<const std::string> bulk) = 0;
  // The last call.
  virtual void Dismiss(const std::string& reason) = 0;
};

}  // namespace tessera
