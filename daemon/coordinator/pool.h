#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/coordinator/events.h"

namespace tessera {

struct PoolWorker {
  v1::WorkerIdentity identity;
  Uptime last_heard{};

  // What it should be doing.
  int64_t orders_revision = 0;
  std::string job_id;  // Empty if nothing.
  int rank = 0;

  // What it last said.
  int64_t reported_revision = 0;
  std::string store_address;
  std::vector<v1::MemoryReport> memories;

  // Until it has seen its latest orders, it may yet spend its store address on older ones.
  bool IsIdle() const {
    return job_id.empty() && reported_revision == orders_revision && !store_address.empty();
  }
};

// The workers for a job, or why there are none.
struct WorkerSelection {
  std::vector<WorkerId> workers;  // By rank. Those of one launcher are adjacent.
  std::string waiting_for;
  // Whether the job can start once the workers that are here, or on their way, are idle.
  bool fits_pool = true;
};

// The workers that are connected, and the launches that they belong to. Pure.
class Pool {
 public:
  Pool(std::string version, Uptime rejoin_deadline);

  // Throws Refusal if the worker may not join. Returns the member that is the same process, if its
  // earlier call has not been seen to end.
  std::optional<WorkerId> CheckAdmission(const v1::WorkerIdentity& identity) const;

  void Add(WorkerId id, const v1::WorkerIdentity& identity, Uptime now);
  void Remove(WorkerId id, Uptime now);

  // Null if it is not in the pool.
  PoolWorker* Find(WorkerId id);
  const std::map<WorkerId, PoolWorker>& workers() const { return workers_; }

  // `count` idle workers of one device kind, GPUs for choice, on one host if they fit. A count of 0
  // means all GPU workers, or else all workers, once no launch is still arriving, and of those the
  // largest multiple of `replicas`.
  WorkerSelection Select(int count, int replicas, Uptime now) const;

 private:
  struct Launch {
    int expected = 0;
    int present = 0;
    bool was_complete = false;
    Uptime last_change{};
  };

  const Launch* ArrivingLaunch(Uptime now) const;
  std::vector<WorkerId> Arrange(const std::vector<WorkerId>& idle, int count) const;

  std::string version_;
  Uptime rejoin_deadline_;
  std::map<WorkerId, PoolWorker> workers_;
  std::map<std::string, Launch> launches_;
};

// The worker as clients see it.
v1::Worker Describe(const PoolWorker& worker);

}  // namespace tessera
