#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/rpc/address.h"
#include "proto/worker_service.pb.h"

namespace tessera {

// All that WorkerLogic does to the world and learns from it. Each method returns at once.
class WorkerMeans {
 public:
  virtual ~WorkerMeans() = default;

  // Runs the orders' assignment, on the socket of Listen(). No other attempt is running.
  virtual void Start(const v1::WorkerOrders& orders) = 0;
  // These four are about the latest attempt, of which there is one.
  virtual void Steer(const v1::WorkerOrders& orders) = 0;
  virtual void RequestStop() = 0;
  virtual v1::AttemptStatus ReadAttempt() = 0;
  virtual int64_t CountBeats() = 0;

  // The same socket until Start or MoveToward takes it.
  virtual HostPort Listen() = 0;
  // Leaves a loopback address for the one on the route to `peer`, if it may.
  virtual void MoveToward(const std::string& peer) = 0;
  virtual std::vector<v1::MemoryReport> ProbeMemory() = 0;
  // Of the whole process.
  virtual int64_t CountBytesRead() = 0;
  virtual void Log(const std::string& line) = 0;
  virtual std::string LogTail() = 0;
};

struct WorkerPatience {
  // How long a job may run on after the coordinator has given it up. Its restart waits for this
  // worker, and Gloo cannot abort a collective.
  std::chrono::milliseconds abandon = std::chrono::milliseconds(1500);
  // How long a job may take to checkpoint and stop when the worker has to leave.
  std::chrono::milliseconds shutdown = std::chrono::seconds(30);
};

// Every decision of a worker. It has no threads, clock, files or sockets. Not thread-safe.
//
// It runs each assignment once, and one at a time. A job runs on while the coordinator is out of
// reach, and its result is told in every call until the next job starts.
class WorkerLogic {
 public:
  // Since any fixed moment.
  using Time = std::chrono::milliseconds;

  enum class Exit {
    kLeft,
    // Only a new process will do: a job that was given up has not returned, or a job has failed on
    // a GPU, where an error or an aborted collective can spoil the CUDA context for good.
    kSpent,
  };

  // `means` must outlive this.
  WorkerLogic(v1::WorkerIdentity identity, const WorkerPatience& patience, WorkerMeans& means);

  // Returns a new call's first message.
  v1::WorkerStatus BeginCall(Time now);
  // `orders` came in the present call.
  void Obey(const v1::WorkerOrders& orders, Time now);
  // The status, if it has changed or a heartbeat is due. One with `leaving` is the last.
  std::optional<v1::WorkerStatus> NextStatus(Time now);
  // How soon to ask for that again, unless orders come or the attempt ends.
  Time TimeToNextStatus(Time now) const;

  // Lets deadlines pass. To be called at least once a second, with or without a call.
  void Observe(Time now);
  // The job, if one runs, checkpoints and stops first.
  void Leave(const std::string& reason, Time now);

  bool has_orders() const { return orders_revision_ > 0; }
  const std::optional<Exit>& exit() const { return exit_; }

 private:
  bool IsRunning() const;
  void Abandon(const std::string& reason, Time now);
  void Start(const v1::WorkerOrders& orders, Time now);
  void WatchForProgress(Time now);
  void DecideOnExit(Time now);
  bool IsGpuSpoiled() const;

  v1::WorkerIdentity identity_;
  const WorkerPatience patience_;
  WorkerMeans& means_;

  // Of the present call.
  int64_t orders_revision_ = 0;
  Time heartbeat_ = std::chrono::seconds(1);
  std::string last_status_;
  std::string last_log_tail_;
  Time last_sent_at_{};

  // Of the latest attempt, as last observed.
  std::optional<v1::AttemptStatus> attempt_;
  bool reports_each_change_ = false;
  bool is_dismissed_ = false;  // Whether the latest orders name no job.
  std::optional<Time> abandoned_at_;
  int64_t beats_ = 0;
  int64_t bytes_read_ = 0;
  Time observed_at_{};
  Time stalled_{};

  std::string leave_reason_;
  Time leave_by_{};
  std::optional<Exit> exit_;
  std::string exit_reason_;
};

}  // namespace tessera
