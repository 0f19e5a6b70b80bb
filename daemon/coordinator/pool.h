#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/coordinator/deadlines.h"
#include "daemon/coordinator/events.h"

namespace tessera {

struct PoolWorker {
  v1::WorkerIdentity identity;
  Uptime last_heard{};

  // What it should be doing.
  int64_t orders_revision = 0;
  std::string job_id;  // The job that it runs or is set aside for, if any.
  int rank = 0;

  // What it last said.
  int64_t reported_revision = 0;
  std::string store_address;
  std::vector<v1::MemoryReport> memories;
  std::string log_tail;
  std::string running_job_id;
  int64_t running_generation = 0;  // 0 if it runs nothing.
  bool is_leaving = false;
  Uptime idle_since{};
  // It has stayed on loopback though it was told to move, so other machines cannot reach it.
  bool is_pinned = false;

  // Until it has seen its latest orders, it may yet spend its store address on older ones.
  bool IsIdle() const {
    return job_id.empty() && reported_revision == orders_revision && !store_address.empty() &&
           !is_leaving;
  }
};

// The sizes on which a job can run: the multiples of `replicas` from `fewest` to `most`.
struct WorkerDemand {
  int fewest = 0;  // 0 asks for the whole pool.
  int most = 0;    // 0 is no limit.
  int replicas = 1;
  v1::Device::Kind kind = v1::Device::KIND_UNSPECIFIED;  // Set once the job has run.
  // A size that is worth waiting for, since lost workers may be about to come back.
  int awaited = 0;

  // It may be less than `fewest`.
  int LargestSizeWithin(size_t workers) const;
};

// The pool's workers by kind of device.
struct PoolCensus {
  struct OfKind {
    size_t total = 0;
    size_t draining = 0;
    std::vector<WorkerId> idle;
    // The most of those that can all reach each other.
    std::vector<WorkerId> idle_peers;
  };

  OfKind gpus;
  OfKind cpus;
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
  Pool(std::string version, const Deadlines& deadlines);

  // Throws Refusal if the worker may not join. Returns the members that it supersedes: the same
  // process, if its earlier call has not been seen to end, and a holder of its rank that is silent
  // or that their launcher has started it to replace.
  std::vector<WorkerId> CheckAdmission(const v1::WorkerIdentity& identity, Uptime now) const;

  void Add(WorkerId id, const v1::WorkerIdentity& identity, Uptime now);
  void Remove(WorkerId id, Uptime now);

  // Null if it is not in the pool.
  PoolWorker* Find(WorkerId id);
  const std::map<WorkerId, PoolWorker>& workers() const { return workers_; }
  // Whether a member has this launcher and this RANK.
  bool HasLaunched(const std::string& launcher, int launch_rank) const;

  // The address of the first worker that joined from another than a loopback address, if any.
  const std::string& network_address() const { return network_address_; }
  // Whether the worker is free, and should be told to leave its loopback address.
  bool ShouldMove(const PoolWorker& worker) const;

  PoolCensus TakeCensus() const;
  std::vector<WorkerId> IdleSince(v1::Device::Kind kind, Uptime time) const;
  // The largest part of `workers` in which all can reach each other, in their order.
  std::vector<WorkerId> LargestGroupOfPeers(std::vector<WorkerId> workers) const;
  // Idle workers of one device kind, GPUs for choice, on one host if they fit. The whole pool is
  // all GPU workers, or else all workers, once no launch is still arriving.
  WorkerSelection Select(const WorkerDemand& demand, const PoolCensus& census, Uptime now) const;

 private:
  struct Launch {
    int expected = 0;
    int present = 0;
    bool was_enough = false;
    Uptime last_change{};
  };

  // The one that changed last. Without `for_ever`, even one that has never had enough workers is
  // given up after a while.
  const Launch* ArrivingLaunch(Uptime now, bool for_ever) const;
  std::vector<WorkerId> Arrange(const std::vector<WorkerId>& idle, int count) const;

  std::string version_;
  Deadlines deadlines_;
  std::map<WorkerId, PoolWorker> workers_;
  std::map<std::string, Launch> launches_;
  std::multiset<std::pair<std::string, int>> launched_;  // Each member's launcher and RANK.
  std::string network_address_;
};

// As in stored::Holder.
std::string SeatOf(const v1::WorkerIdentity& identity);

// The worker as clients see it.
v1::Worker Describe(const PoolWorker& worker);

}  // namespace tessera
