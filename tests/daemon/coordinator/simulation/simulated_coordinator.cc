#include "tests/daemon/coordinator/simulation/simulated_coordinator.h"

#include <algorithm>
#include <memory>

#include "daemon/coordinator/planning.h"
#include "tests/daemon/coordinator/sample_events.h"

namespace tessera {
namespace {

using namespace std::chrono_literals;

// `root_cause` outlasts a lost message and a late one together.
constexpr Deadlines kDeadlines = {
    .silence = 8s, .root_cause = 4s, .stop = 8s, .rejoin = 3s, .reconnect = 2s, .grow = 1s};

}  // namespace

SimulatedCoordinator::SimulatedCoordinator(Scenario& scenario, Wire wire)
    : scenario_(scenario), wire_(std::move(wire)) {
  Start();
}

void SimulatedCoordinator::Advance() {
  if (!is_up() && scenario_.now >= start_time_) Start();
  if (!is_up()) return;
  if (!scenario_.sabotage.drops_ticks) Apply(Tick{});
  DoChores();
  if (scenario_.Strikes(SimulatedFault::kCrashedCoordinator, 40)) Crash();
}

void SimulatedCoordinator::Apply(const Event& event) {
  if (!is_up()) return;
  for (Effect& effect : machine_->Apply(event, {.uptime = scenario_.now - start_time_})) {
    if (const auto* send = std::get_if<SendOrders>(&effect)) {
      CarryOut(*send);
    } else if (const auto* dismiss = std::get_if<DismissWorker>(&effect)) {
      wire_.hang_up(dismiss->worker);
    } else if (const auto* store = std::get_if<StoreJob>(&effect)) {
      const std::string& id = store->job_id;
      const int64_t generation = store->state.shown().generation();
      owed_.try_emplace({id, generation}, adopted_[id]);
      chores_.push_back(std::move(effect));
    } else if (std::holds_alternative<PlanJob>(effect) || std::holds_alternative<SaveJob>(effect)) {
      chores_.push_back(std::move(effect));
    }
  }
  if (std::holds_alternative<WorkerReported>(event)) NoteAdoptedSchedules();
}

void SimulatedCoordinator::Start() {
  start_time_ = scenario_.now;
  machine_.emplace(MachineOptions{.version = kTestVersion, .deadlines = kDeadlines});
  store_.Restore([&](JobRestored job) {
    if (scenario_.sabotage.alter_restored_job) scenario_.sabotage.alter_restored_job(job);
    Apply(job);
  });
}

void SimulatedCoordinator::Crash() {
  // A write may be durable though its success was never heard of.
  for (const Effect& chore : std::exchange(chores_, {})) {
    const auto* store = std::get_if<StoreJob>(&chore);
    if (store != nullptr && scenario_.Chance(500)) store_.Write(std::span(store, 1));
  }
  machine_.reset();
  adopted_.clear();
  owed_.clear();
  start_time_ = scenario_.now + kTurn * (1 + scenario_.Below(12));
  wire_.hang_up_all();
}

// In any order, and some not until a later turn.
void SimulatedCoordinator::DoChores() {
  while (!chores_.empty() && scenario_.Chance(850)) {
    const auto chosen = chores_.begin() + scenario_.Below(static_cast<int>(chores_.size()));
    Effect chore = std::move(*chosen);
    chores_.erase(chosen);
    if (const auto* store = std::get_if<StoreJob>(&chore)) CarryOut(*store);
    if (const auto* save = std::get_if<SaveJob>(&chore)) CarryOut(*save);
    if (auto* plan = std::get_if<PlanJob>(&chore)) CarryOut(std::move(*plan));
  }
}

void SimulatedCoordinator::CarryOut(const SendOrders& effect) {
  v1::WorkerOrders orders = effect.orders;
  if (effect.bulk) Promise(orders.MergeFromString(*effect.bulk), "orders can be read");
  if (scenario_.sabotage.alter_orders) scenario_.sabotage.alter_orders(orders);

  const v1::Assignment& assignment = orders.assignment();
  const auto owed = owed_.find({assignment.job_id(), assignment.generation()});
  if (owed != owed_.end() && owed->second > 0) {
    Promise(std::ranges::any_of(
                assignment.sync_changes(),
                [&](auto& change) { return change.schedule().revision() >= owed->second; }),
            "batches that are trained again have the same syncs");
  }
  wire_.send(effect.worker, std::move(orders));
}

void SimulatedCoordinator::CarryOut(const StoreJob& effect) {
  if (scenario_.Strikes(SimulatedFault::kFailedStateWrite, 200)) {
    Apply(JobStored{effect.job_id, "the disk is full"});
    return;
  }
  if (!scenario_.sabotage.acknowledges_unwritten_state) store_.Write(std::span(&effect, 1));
  Apply(JobStored{effect.job_id});
}

void SimulatedCoordinator::CarryOut(const SaveJob& effect) {
  const std::string& id = effect.summary.id();
  if (scenario_.Strikes(SimulatedFault::kFailedFileWrite, 50)) {
    failed_saves_.insert(id);
    Apply(JobSaved{id, "the disk is full"});
    return;
  }
  job_files_[id] = effect.summary;
  Apply(JobSaved{id});
}

void SimulatedCoordinator::CarryOut(PlanJob effect) {
  if (!effect.data) effect.data = std::make_shared<const DataProfile>();
  Apply(RunPlanner(effect));
}

void SimulatedCoordinator::NoteAdoptedSchedules() {
  for (const JobRecord& job : machine_->jobs()) {
    if (!job.is_running()) continue;
    int64_t& adopted = adopted_[job.id()];
    for (const Attempt::Rank& rank : job.attempt->ranks())
      adopted = std::max(adopted, rank.sync.schedule().revision());
  }
}

}  // namespace tessera
