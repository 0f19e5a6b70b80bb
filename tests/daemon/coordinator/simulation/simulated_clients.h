#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/daemon/coordinator/simulation/simulated_coordinator.h"
#include "tests/daemon/coordinator/simulation/training_model.h"

namespace tessera {

// Users who submit jobs and ask things of them, repeat what gets no reply and sometimes what did,
// and hold the coordinator to all that it has told them.
class SimulatedClients {
 public:
  SimulatedClients(Scenario& scenario, SimulatedCoordinator& coordinator, TrainingModel& training);

  // `may_begin` allows new requests.
  void Advance(bool may_begin);
  // Whether every request has its reply, and every job and operation has ended.
  bool AreSatisfied() const;
  // Once they are.
  void CheckResults();

 private:
  struct Submitter {
    JobSubmitted request;
    std::string job_id;  // Empty until a reply comes.
    bool has_tried_to_cancel = false;
    bool is_cancel_accepted = false;
    std::optional<v1::Job> ended;
  };

  struct CheckpointAsker {
    std::string job_id;
    std::string request_id;
    std::chrono::milliseconds asked_at{};
    std::string name;  // Empty until a reply comes.
    bool was_refused = false;
    std::optional<v1::Operation> done;
  };

  void BeginRequest();
  void AddSubmitter();
  bool GetsReply();
  void Submit(Submitter& submitter);
  void Ask(CheckpointAsker& asker);
  void Watch(Submitter& submitter);
  void Watch(CheckpointAsker& asker);
  void CheckResult(const Submitter& submitter);

  Scenario& scenario_;
  SimulatedCoordinator& coordinator_;
  TrainingModel& training_;
  std::vector<Submitter> submitters_;
  std::vector<CheckpointAsker> askers_;
  int ids_drawn_ = 0;
};

}  // namespace tessera
