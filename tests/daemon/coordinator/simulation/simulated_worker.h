#pragma once

#include <memory>
#include <string>
#include <vector>

#include "daemon/worker/worker_logic.h"
#include "tests/daemon/coordinator/simulation/training_model.h"

namespace tessera {

// A worker's process: the real WorkerLogic, whose job thread is a RankRun. Destroying it is its
// death.
class SimulatedWorker final : private WorkerMeans {
 public:
  SimulatedWorker(const v1::WorkerIdentity& identity, TrainingModel& training);
  ~SimulatedWorker() override;

  const v1::WorkerIdentity& identity() const { return identity_; }
  WorkerLogic& logic() { return logic_; }
  bool is_frozen() const { return is_frozen_; }
  void SetFrozen(bool is_frozen);

 private:
  void Start(const v1::WorkerOrders& orders) override;
  void Steer(const v1::WorkerOrders& orders) override;
  void RequestStop() override { run_->stop = true; }
  v1::AttemptStatus ReadAttempt() override { return run_->status; }
  int64_t CountBeats() override { return run_->beats; }
  HostPort Listen() override;
  void MoveToward(const std::string& /*peer*/) override {}
  std::vector<v1::MemoryReport> ProbeMemory() override { return {}; }
  int64_t CountBytesRead() override { return 0; }
  void Log(const std::string& line) override { last_line_ = line; }
  std::string LogTail() override { return last_line_; }

  const v1::WorkerIdentity identity_;
  TrainingModel& training_;
  WorkerLogic logic_;
  std::shared_ptr<RankRun> run_;
  int sockets_spent_ = 0;
  std::string last_line_;
  bool is_frozen_ = false;
};

}  // namespace tessera
