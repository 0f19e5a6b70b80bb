// Drives the state machine with random jobs, crashes and lost, late and repeated messages.
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "daemon/coordinator/refusal.h"
#include "daemon/coordinator/state_machine.h"
#include "proto/job_state.h"
#include "tests/daemon/coordinator/sample_events.h"

namespace tessera {
namespace {

using Status = v1::AttemptStatus;
using namespace std::chrono_literals;

constexpr int kStepsPerJob = 3;

struct ModelWorker {
  v1::WorkerStatus status;
  v1::WorkerOrders::Action action = v1::WorkerOrders::IDLE;
};

class Simulation {
 public:
  explicit Simulation(int seed) : random_(seed) {}

  void RunWithFaults() {
    for (int turn = 0; turn < 600; ++turn) {
      if (Chance(3) && workers_.size() < 6) Join();
      if (Chance(3)) Submit();
      if (Chance(1) && !machine_.jobs().empty()) {
        Apply(CancelRequested{machine_.jobs()[Below(machine_.jobs().size())].submission.job_id});
      }
      if (Chance(1) && !workers_.empty()) Apply(WorkerDisconnected{AnyWorker()});
      if (Chance(60) && !workers_.empty()) Work(AnyWorker(), /*may_fail=*/true);
      for (int message = 0; message < 2 && !network_.empty(); ++message) {
        const size_t index = Below(network_.size());
        const Message chosen = network_[index];
        if (!Chance(10)) network_.erase(network_.begin() + index);
        if (!Chance(10)) Deliver(chosen);
      }
      if (Chance(30)) Save();
      if (Chance(20)) Pass(Chance(3) ? 8s : 300ms);
      CheckInvariants();
    }
  }

  void RunWithoutFaults() {
    for (int turn = 0; turn < 2000 && machine_.has_live_jobs(); ++turn) {
      if (workers_.size() < 4) Join();
      for (const auto& [id, worker] : workers_)
        Work(id, /*may_fail=*/false);
      for (const Message& message : std::exchange(network_, {}))
        Deliver(message);
      Save();
      Pass(100ms);
    }
    CheckInvariants();
    REQUIRE(!machine_.has_live_jobs());
    REQUIRE(saved_.size() == machine_.jobs().size());
  }

  const std::map<std::string, v1::Job>& saved() const { return saved_; }

 private:
  using Message = std::variant<SendOrders, WorkerReported>;

  size_t Below(size_t limit) { return random_() % limit; }
  bool Chance(size_t percent) { return Below(100) < percent; }
  WorkerId AnyWorker() { return std::next(workers_.begin(), Below(workers_.size()))->first; }

  void Apply(const Event& event) {
    for (const Effect& effect : machine_.Apply(event, {.uptime = now_})) {
      if (const auto* send = std::get_if<SendOrders>(&effect)) {
        REQUIRE(workers_.contains(send->worker));
        network_.emplace_back(*send);
        const v1::Assignment& assignment = send->orders.assignment();
        if (send->orders.has_assignment() && started_.insert(assignment.job_id()).second) {
          REQUIRE(assignment.rank() == 0);
          REQUIRE(assignment.store_address() == workers_.at(send->worker).status.store_address());
        }
      } else if (const auto* dismiss = std::get_if<DismissWorker>(&effect)) {
        REQUIRE(workers_.erase(dismiss->worker) == 1);
      } else if (const auto* save = std::get_if<SaveJob>(&effect)) {
        CheckEnding(save->job);
        REQUIRE(saved_.emplace(save->job.id(), save->job).second);
        unsaved_.push_back(save->job.id());
      }
    }
  }

  void Join() {
    const WorkerId id = ++last_id_;
    workers_[id].status.set_store_address(NewAddress());
    Apply(WorkerJoined{id, SampleIdentity(Chance(50) ? "a" : "b", static_cast<int>(id))});
  }

  void Submit() {
    JobSubmitted job = SampleSubmission(std::to_string(++last_id_), static_cast<int>(Below(5)));
    job.out_dir = "/out/" + std::to_string(Below(8));
    try {
      Apply(job);
    } catch (const Refusal& refusal) {
      REQUIRE(refusal.reason() == Refusal::Reason::kOutDirInUse);
    }
  }

  void Save() {
    for (const std::string& id : std::exchange(unsaved_, {}))
      Apply(JobSaved{id});
  }

  void Pass(Uptime time) {
    now_ += time;
    Apply(Tick{});
  }

  std::string NewAddress() { return "store:" + std::to_string(++last_id_); }

  void Work(WorkerId id, bool may_fail) {
    ModelWorker& worker = workers_.at(id);
    Status& attempt = *worker.status.mutable_attempt();
    if (attempt.state() == Status::RUNNING) {
      attempt.mutable_progress()->set_step(attempt.progress().step() + 1);
      if (may_fail && Chance(4)) {
        attempt.set_state(Chance(50) ? Status::FAILED : Status::PEER_FAILED);
      } else if (attempt.progress().step() == kStepsPerJob) {
        attempt.set_state(Status::FINISHED);
        ++finished_ranks_[attempt.job_id()];
      } else if (worker.action != v1::WorkerOrders::RUN) {
        attempt.set_state(Status::STOPPED);
      }
      if (attempt.state() != Status::RUNNING) worker.status.set_store_address(NewAddress());
    }
    network_.emplace_back(WorkerReported{id, worker.status});
  }

  void Deliver(const Message& message) {
    if (const auto* report = std::get_if<WorkerReported>(&message)) {
      Apply(*report);
      return;
    }
    const auto& [id, orders] = std::get<SendOrders>(message);
    if (!workers_.contains(id)) return;
    ModelWorker& worker = workers_.at(id);
    if (orders.revision() <= worker.status.orders_revision()) return;
    worker.status.set_orders_revision(orders.revision());
    worker.action = orders.action();

    const v1::Assignment& assignment = orders.assignment();
    Status& attempt = *worker.status.mutable_attempt();
    if (!orders.has_assignment() || assignment.job_id() == attempt.job_id()) return;
    REQUIRE(attempt.state() != Status::RUNNING);
    REQUIRE(taken_ranks_.emplace(assignment.job_id(), assignment.rank()).second);
    worker.status.clear_store_address();
    attempt.Clear();
    attempt.set_job_id(assignment.job_id());
    attempt.set_generation(assignment.generation());
    attempt.set_state(Status::RUNNING);
  }

  void CheckEnding(const v1::Job& job) {
    REQUIRE(HasEnded(job));
    REQUIRE(job.error().empty() == (job.state() != v1::Job::FAILED));
    if (job.state() == v1::Job::CANCELLED) REQUIRE(job.cancel_requested());
    if (job.state() == v1::Job::FAILED) REQUIRE(job.error().starts_with("rank "));
    if (job.state() == v1::Job::SUCCEEDED) {
      REQUIRE(finished_ranks_[job.id()] == job.workers_size());
      REQUIRE(job.step() == kStepsPerJob);
    }
  }

  // Runs after every turn, for which assertion macros are too slow.
  void CheckInvariants() {
    std::string broken;
    std::set<std::string> folders;
    std::set<WorkerId> busy;
    for (const JobRecord& job : machine_.jobs()) {
      if (job.saved) continue;
      if (!folders.insert(job.submission.out_dir).second) broken = "two live jobs share a folder";
      if (!job.attempt) continue;
      const int asked = job.submission.worker_count;
      if (asked != 0 && asked != job.plan.world_size()) broken = "a job has the wrong size";
      for (const Attempt::Rank& rank : job.attempt->ranks()) {
        if (!busy.insert(rank.worker).second) broken = "a worker is in two jobs";
      }
    }
    for (const auto& [id, worker] : machine_.pool().workers()) {
      if (worker.job_id.empty() == busy.contains(id)) broken = "pool and jobs disagree";
    }
    if (!broken.empty()) FAIL(broken);
  }

  std::mt19937 random_;
  StateMachine machine_{kTestVersion, Deadlines{}};
  Uptime now_{};
  int64_t last_id_ = 0;
  std::map<WorkerId, ModelWorker> workers_;
  std::vector<Message> network_;
  std::vector<std::string> unsaved_;
  std::map<std::string, v1::Job> saved_;
  std::set<std::string> started_;
  std::set<std::pair<std::string, int>> taken_ranks_;
  std::map<std::string, int> finished_ranks_;
};

TEST_CASE("invariants hold under faults, and all jobs end once the faults stop") {
  std::map<v1::Job::State, int> endings;
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Simulation simulation(seed);
    simulation.RunWithFaults();
    simulation.RunWithoutFaults();
    for (const auto& [id, job] : simulation.saved())
      ++endings[job.state()];
  }
  for (const auto state : {v1::Job::SUCCEEDED, v1::Job::FAILED, v1::Job::CANCELLED}) {
    CHECK(endings[state] > 50);
  }
}

}  // namespace
}  // namespace tessera
