#include "tests/daemon/coordinator/test_cluster.h"

#include <memory>
#include <utility>

#include "daemon/coordinator/planning.h"
#include "daemon/coordinator/requests.h"

namespace tessera {

TestCluster::TestCluster(bool is_private)
    : options_{.version = kTestVersion, .is_private = is_private}, machine_(options_) {}

void TestCluster::Apply(const Event& event) {
  Feed(event);
  CatchUp();
}

void TestCluster::CatchUp() {
  for (size_t index = 0; index < chores_.size();) {
    Effect chore = chores_[index];
    if (CarryOut(chore)) {
      chores_.erase(chores_.begin() + static_cast<ptrdiff_t>(index));
    } else {
      ++index;
    }
  }
}

void TestCluster::CrashCoordinator() {
  chores_.clear();
  orders.clear();
  machine_.emplace(options_);
  store_.Restore([&](const JobRestored& job) { Feed(job); });
  CatchUp();
}

std::optional<Refusal::Reason> TestCluster::RefusalOf(const std::function<void()>& request) {
  try {
    request();
    return std::nullopt;
  } catch (const Refusal& refusal) {
    return refusal.reason();
  }
}

void TestCluster::Submit(const JobSubmitted& job) {
  VetSubmission(*machine_, job.submission);
  store_.Write(job);
  Apply(job);
}

void TestCluster::Cancel(const std::string& id) {
  const std::optional<WishesChanged> change = VetCancel(*machine_, id);
  if (!change) return;
  store_.Write(*change);
  Apply(*change);
}

void TestCluster::SetSyncInterval(const std::string& id, int64_t interval) {
  const std::optional<WishesChanged> change = VetSyncInterval(*machine_, id, interval);
  if (!change) return;
  store_.Write(*change);
  Apply(*change);
}

std::string TestCluster::RequestCheckpoint(const std::string& id, const std::string& request_id) {
  if (const auto earlier = FindEarlierOperation(*machine_, id, request_id)) return earlier->name();
  const CheckpointRequested request = VetCheckpoint(*machine_, id, request_id, {});
  store_.Write(request);
  Apply(request);
  return request.operation.name();
}

void TestCluster::Join(const v1::WorkerIdentity& identity) {
  Apply(WorkerJoined{identity.pid(), identity});
  Heartbeat(identity.pid());
}

void TestCluster::JoinWorkers(int count) {
  for (int pid = 1; pid <= count; ++pid)
    Join(SampleIdentity("a", pid));
}

void TestCluster::Heartbeat(WorkerId worker) {
  v1::WorkerStatus status;
  status.set_orders_revision(orders.at(worker).revision());
  if (orders.at(worker).action() == v1::WorkerOrders::IDLE) {
    status.set_store_address("store:" + std::to_string(worker));
    if (memory_) *status.add_memories() = *memory_;
  }
  Apply(WorkerReported{worker, status});
}

v1::WorkerStatus TestCluster::StatusOf(WorkerId worker, v1::AttemptStatus::State state,
                                       int step) const {
  v1::WorkerStatus status;
  status.set_orders_revision(orders.at(worker).revision());
  v1::AttemptStatus& attempt = *status.mutable_attempt();
  attempt.set_job_id(orders.at(worker).assignment().job_id());
  attempt.set_generation(orders.at(worker).assignment().generation());
  attempt.set_state(state);
  attempt.mutable_progress()->set_phase(v1::Progress::TRAINING);
  attempt.mutable_progress()->set_step(step);
  return status;
}

void TestCluster::Report(WorkerId worker, v1::AttemptStatus::State state, int step,
                         const std::string& error) {
  v1::WorkerStatus status = StatusOf(worker, state, step);
  status.mutable_attempt()->set_error(error);
  Apply(WorkerReported{worker, status});
}

void TestCluster::Kill(int pid, bool is_replaced) {
  v1::SuperviseRequest request;
  request.set_launcher("a");
  v1::WorkerExit& exit = *request.add_exits();
  exit.set_pid(pid);
  exit.set_how("was killed by SIGKILL");
  exit.set_log_tail("last words");
  exit.set_is_replaced(is_replaced);
  Apply(LauncherCalled{request});
}

std::vector<int> TestCluster::StuckWorkers(const std::string& launcher) {
  v1::SuperviseRequest request;
  request.set_launcher(launcher);
  Apply(LauncherCalled{request});
  const v1::SuperviseResponse response = machine_->launchers().StuckWorkers(launcher, now_);
  std::vector<int> pids;
  for (const v1::StuckWorker& worker : response.stuck())
    pids.push_back(worker.pid());
  return pids;
}

void TestCluster::ShareMemory(int64_t free_gibibytes) {
  memory_.emplace();
  memory_->set_id("shared");
  memory_->set_name("the memory");
  memory_->set_total_bytes(int64_t{16} << 30);
  memory_->set_free_bytes(free_gibibytes << 30);
}

void TestCluster::Pass(Uptime time, const std::set<WorkerId>& silent) {
  now_ += time;
  for (const auto& [worker, unused] : std::map(orders)) {
    if (!silent.contains(worker)) Heartbeat(worker);
  }
  Apply(Tick{});
}

v1::Job TestCluster::Job(const std::string& id) {
  const JobRecord& job = machine_->job(id);
  return WithBulk(Summarize(job), job.has_ended() ? store_.ReadBulk(id) : job.bulk);
}

std::vector<int> TestCluster::PidsOf(const std::string& id) {
  const v1::Job job = Job(id);
  std::vector<int> pids;
  for (const v1::JobWorker& worker : job.workers())
    pids.push_back(worker.pid());
  return pids;
}

void TestCluster::Feed(const Event& event) {
  for (Effect& effect : machine_->Apply(event, {.uptime = now_})) {
    if (const auto* send = std::get_if<SendOrders>(&effect)) {
      v1::WorkerOrders& latest = orders[send->worker] = send->orders;
      if (send->bulk && !latest.MergeFromString(*send->bulk)) throw std::logic_error("bad orders");
    } else if (const auto* dismiss = std::get_if<DismissWorker>(&effect)) {
      orders.erase(dismiss->worker);
    } else {
      chores_.push_back(std::move(effect));
    }
  }
}

bool TestCluster::CarryOut(Effect& chore) {
  if (auto* plan = std::get_if<PlanJob>(&chore)) {
    if (holds_plans) return false;
    plan->data = std::make_shared<const DataProfile>();
    Feed(RunPlanner(*plan));
  } else if (const auto* store = std::get_if<StoreJob>(&chore)) {
    if (holds_writes) return false;
    if (write_error.empty()) store_.Write(std::span(store, 1));
    Feed(JobStored{store->job_id, write_error});
  } else if (const auto* save = std::get_if<SaveJob>(&chore)) {
    if (holds_saves) return false;
    job_files[save->summary.id()] = WithBulk(save->summary, save->bulk);
    Feed(JobSaved{save->summary.id(), save_error, is_save_error_transient});
  }
  return true;
}

}  // namespace tessera
