#include "tests/daemon/coordinator/simulation/simulated_worker.h"

#include <algorithm>

namespace tessera {

SimulatedWorker::SimulatedWorker(const v1::WorkerIdentity& identity, TrainingModel& training)
    : identity_(identity),
      training_(training),
      logic_(identity, {.shutdown = std::chrono::seconds(5)}, *this) {}

SimulatedWorker::~SimulatedWorker() {
  if (run_) run_->is_dead = true;
}

void SimulatedWorker::SetFrozen(bool is_frozen) {
  is_frozen_ = is_frozen;
  if (run_) run_->is_frozen = is_frozen;
}

void SimulatedWorker::Start(const v1::WorkerOrders& orders) {
  Promise(!run_ || run_->status.state() != v1::AttemptStatus::RUNNING,
          "a worker runs one attempt at a time");
  run_ = std::make_shared<RankRun>();
  run_->assignment = orders.assignment();
  run_->own_socket = ToString(Listen());
  ++sockets_spent_;
  run_->status.set_job_id(orders.assignment().job_id());
  run_->status.set_generation(orders.assignment().generation());
  run_->status.set_state(v1::AttemptStatus::RUNNING);
  run_->status.mutable_progress()->set_phase(v1::Progress::STARTING);
  training_.Start(run_);
}

void SimulatedWorker::Steer(const v1::WorkerOrders& orders) {
  if (orders.sync_schedule().revision() > run_->sync_schedule.revision()) {
    run_->sync_schedule = orders.sync_schedule();
  }
  run_->checkpoint_request = std::max(run_->checkpoint_request, orders.checkpoint_request());
  run_->stop |= orders.action() == v1::WorkerOrders::STOP;
}

HostPort SimulatedWorker::Listen() {
  return {"process-" + std::to_string(identity_.incarnation()), sockets_spent_};
}

}  // namespace tessera
