#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "daemon/coordinator/job_store.h"
#include "daemon/coordinator/state_machine.h"
#include "tests/daemon/coordinator/simulation/scenario.h"

namespace tessera {

// The real StateMachine, JobStore and planner, in a shell that is slow, fails and crashes.
class SimulatedCoordinator {
 public:
  struct Wire {
    std::function<void(WorkerId, v1::WorkerOrders)> send;
    std::function<void(WorkerId)> hang_up;
    std::function<void()> hang_up_all;
  };

  SimulatedCoordinator(Scenario& scenario, Wire wire);

  bool is_up() const { return machine_.has_value(); }
  const StateMachine& machine() const { return *machine_; }
  // What each job's `job.json` holds.
  const std::map<std::string, v1::Job>& job_files() const { return job_files_; }
  bool FailedToSave(const std::string& job_id) const { return failed_saves_.contains(job_id); }
  v1::SuperviseResponse StuckWorkers(const std::string& launcher) const {
    return machine_->launchers().StuckWorkers(launcher, scenario_.now - start_time_);
  }

  // Lets a turn pass, in which it may crash or come back.
  void Advance();
  // Does nothing while it is down.
  void Apply(const Event& event);

  // Stores and applies a vetted request. Returns false if no reply could be given.
  template <typename Request>
  bool Commit(const Request& request) {
    if (scenario_.Strikes(SimulatedFault::kFailedStateWrite, 200)) return false;
    store_.Write(request);
    // The machine goes on meanwhile.
    DoChores();
    if (scenario_.Strikes(SimulatedFault::kCrashedCoordinator, 100)) Crash();
    Apply(request);
    return is_up();
  }

 private:
  void Start();
  void Crash();
  void DoChores();
  void CarryOut(const SendOrders& effect);
  void CarryOut(const StoreJob& effect);
  void CarryOut(const SaveJob& effect);
  void CarryOut(PlanJob effect);
  void NoteAdoptedSchedules();

  Scenario& scenario_;
  const Wire wire_;
  JobStore store_;
  std::optional<StateMachine> machine_;
  std::chrono::milliseconds start_time_{};
  std::deque<Effect> chores_;
  std::map<std::string, v1::Job> job_files_;
  std::set<std::string> failed_saves_;
  // The sync schedule that ranks have told this run of the coordinator of, and what each generation
  // therefore has to follow.
  std::map<std::string, int64_t> adopted_;
  std::map<std::pair<std::string, int64_t>, int64_t> owed_;
};

}  // namespace tessera
