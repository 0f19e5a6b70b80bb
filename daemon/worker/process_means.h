#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "daemon/worker/job_thread.h"
#include "daemon/worker/network.h"
#include "daemon/worker/worker_logic.h"

namespace tessera {

struct MeansOptions {
  // An IP address of this machine.
  std::string address;
  // False if the user chose it.
  bool may_move = false;
  JobRunner runner;
  std::function<std::vector<v1::MemoryReport>()> probe_memory;
  std::function<std::string()> log_tail;
};

// WorkerLogic's means in a real process: a thread for the job, and a socket for its store. The
// destructor waits for the job.
class ProcessMeans final : public WorkerMeans {
 public:
  // `on_end` is called on a job's thread when it ends. This and Listen throw std::runtime_error if
  // they cannot listen on the address.
  ProcessMeans(MeansOptions options, std::function<void()> on_end);

  void Start(const v1::WorkerOrders& orders) override;
  void Steer(const v1::WorkerOrders& orders) override { job_->Steer(orders); }
  void RequestStop() override { job_->RequestStop(); }
  v1::AttemptStatus ReadAttempt() override { return job_->status(); }
  int64_t CountBeats() override { return job_->beats(); }
  HostPort Listen() override;
  void MoveToward(const std::string& peer) override;
  std::vector<v1::MemoryReport> ProbeMemory() override { return options_.probe_memory(); }
  int64_t CountBytesRead() override;
  void Log(const std::string& line) override;
  std::string LogTail() override { return options_.log_tail(); }

 private:
  MeansOptions options_;
  const std::function<void()> on_end_;
  std::optional<ListeningSocket> store_socket_;  // While no job runs.
  std::optional<JobThread> job_;                 // The latest, which may have ended.
};

}  // namespace tessera
