#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/coordinator/job_store.h"
#include "daemon/coordinator/refusal.h"
#include "daemon/coordinator/state_machine.h"
#include "tests/daemon/coordinator/sample_events.h"

namespace tessera {

// A state machine and its store, with workers that answer their orders when they are told to. A
// worker's id is its pid.
class TestCluster {
 public:
  explicit TestCluster(bool is_private = false);

  // Plans, writes and saves at once, but for what is held back.
  void Apply(const Event& event);
  // Carries out what is no longer held back.
  void CatchUp();
  // Forgets all that was not stored, and all calls.
  void CrashCoordinator();
  static std::optional<Refusal::Reason> RefusalOf(const std::function<void()>& request);

  void Submit(const JobSubmitted& job);
  void Cancel(const std::string& id);
  void SetSyncInterval(const std::string& id, int64_t interval);
  // Returns the operation's name.
  std::string RequestCheckpoint(const std::string& id, const std::string& request_id = "");

  void Join(const v1::WorkerIdentity& identity);
  // With the pids from 1 up, and the launcher "a".
  void JoinWorkers(int count);
  // A worker without a job says that it is idle.
  void Heartbeat(WorkerId worker);
  // Of the attempt that its orders name.
  v1::WorkerStatus StatusOf(WorkerId worker, v1::AttemptStatus::State state, int step) const;
  void Report(WorkerId worker, v1::AttemptStatus::State state, int step,
              const std::string& error = "");
  // Tells of its exit as the launcher "a" would.
  void Kill(int pid, bool is_replaced = true);
  std::vector<int> StuckWorkers(const std::string& launcher = "a");
  void ShareMemory(int64_t free_gibibytes);
  void Pass(Uptime time, const std::set<WorkerId>& silent = {});

  const StateMachine& machine() const { return *machine_; }
  v1::Job Job(const std::string& id);
  std::vector<int> PidsOf(const std::string& id);

  std::map<WorkerId, v1::WorkerOrders> orders;  // The latest, for each worker in the pool.
  std::map<std::string, v1::Job> job_files;
  bool holds_plans = false;
  bool holds_writes = false;
  bool holds_saves = false;
  std::string write_error;
  std::string save_error;
  bool is_save_error_transient = false;

 private:
  void Feed(const Event& event);
  // Returns false if it is held back.
  bool CarryOut(Effect& chore);

  const MachineOptions options_;
  JobStore store_;
  std::optional<StateMachine> machine_;
  std::vector<Effect> chores_;
  std::optional<v1::MemoryReport> memory_;  // What every idle worker reports.
  Uptime now_{};
};

}  // namespace tessera
