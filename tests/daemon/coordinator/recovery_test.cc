// What waits for the database, and what the next coordinator makes of it.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "daemon/coordinator/requests.h"
#include "tests/daemon/coordinator/test_cluster.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Status = v1::AttemptStatus;
using Reason = Refusal::Reason;
using namespace std::chrono_literals;

// The job "j" runs on the workers 1 and 2.
struct RunningJob : TestCluster {
  RunningJob() {
    v1::JobSpec spec = SampleSpec();
    spec.mutable_restart()->set_max_restarts(3);
    JoinWorkers(2);
    Submit(SampleSubmission("j", 2, spec));
  }

  void ReportCheckpoint(int step, int committed, int failed = 0, const char* error = "") {
    v1::WorkerStatus status = StatusOf(1, Status::RUNNING, step);
    v1::CheckpointProgress& news =
        *status.mutable_attempt()->mutable_progress()->mutable_checkpoints();
    news.mutable_latest()->set_step(step);
    news.set_committed_request(committed);
    news.set_failed_request(failed);
    news.set_error(error);
    Apply(WorkerReported{1, status});
  }

  v1::Operation Operation(const std::string& name) const { return ShowOperation(machine(), name); }
};

TEST_CASE_METHOD(TestCluster, "no orders leave before their generation is durable") {
  JoinWorkers(1);
  write_error = "the disk is full";
  Submit(SampleSubmission("j", 1));
  Pass(1min);
  CHECK(orders.at(1).action() == v1::WorkerOrders::IDLE);
  write_error.clear();
  Pass(1s);
  CHECK(orders.at(1).assignment().generation() == 1);
}

TEST_CASE_METHOD(RunningJob, "workers keep their results until the job's end is durable") {
  Submit(SampleSubmission("next", 2));
  holds_writes = true;
  Report(1, Status::FINISHED, 9);
  Report(2, Status::FINISHED, 9);
  Pass(1min);
  CHECK(Job("j").state() == v1::Job::RUNNING);
  CHECK(job_files.empty());
  CHECK(Job("next").state() == v1::Job::PENDING);
  holds_writes = false;
  CatchUp();
  CHECK(Job("j").state() == v1::Job::SUCCEEDED);
  CHECK(Job("next").state() == v1::Job::RUNNING);
}

TEST_CASE_METHOD(RunningJob, "the next coordinator takes up a job where it is by then") {
  ReportCheckpoint(5, 0);
  const v1::Job before = Job("j");
  Status attempt = StatusOf(1, Status::RUNNING, 7).attempt();
  CrashCoordinator();
  CHECK(Job("j").SerializeAsString() == before.SerializeAsString());
  Pass(Deadlines{}.silence - 1ms);
  const auto call = [&](int pid, Status::State state) {
    attempt.set_state(state);
    Apply(WorkerJoined{pid, SampleIdentity("a", pid), attempt});
  };

  SECTION("running") {
    call(2, Status::RUNNING);
    call(1, Status::RUNNING);
    Pass(1min);
    CHECK(Job("j").state() == v1::Job::RUNNING);
    CHECK(Job("j").step() == 7);
    CHECK(orders.at(2).assignment().rank() == 1);
    CHECK(!orders.at(2).assignment().has_plan());
  }
  SECTION("not yet begun by a rank") {
    JoinWorkers(2);
    CHECK(orders.at(2).assignment().plan().world_size() == 2);
    CHECK(orders.at(2).assignment().store_address() == "store:1");
  }
  SECTION("finished, and a worker has gone since") {
    call(1, Status::FINISHED);
    Pass(1ms);
    CHECK(Job("j").state() == v1::Job::SUCCEEDED);
  }
  SECTION("failed") {
    attempt.set_error("bad cell");
    call(2, Status::FAILED);
    CHECK_THAT(Job("j").error(), ContainsSubstring("bad cell"));
  }
  SECTION("short of a rank") {
    call(1, Status::PEER_FAILED);
    Pass(1ms);
    REQUIRE(Job("j").interruptions_size() == 1);
    CHECK(Job("j").interruptions(0).worker().pid() == 2);
    CHECK(Job("j").state() == v1::Job::PENDING);
  }
  CHECK(Job("j").restarts() == 0);
}

TEST_CASE_METHOD(TestCluster, "a job for the whole pool waits for the pool to call again") {
  Submit(SampleSubmission("j", 0));
  CrashCoordinator();
  JoinWorkers(2);
  Pass(Deadlines{}.reconnect);
  CHECK(PidsOf("j") == std::vector{1, 2});
}

TEST_CASE_METHOD(RunningJob, "a cancel outlives the coordinator") {
  Cancel("j");
  CrashCoordinator();
  JoinWorkers(2);
  CHECK(orders.at(1).action() == v1::WorkerOrders::STOP);
}

TEST_CASE_METHOD(RunningJob, "a request for a checkpoint stands until one answers it") {
  const std::string name = RequestCheckpoint("j", "r");
  CHECK(name == "jobs/j/operations/1");
  CHECK(orders.at(2).checkpoint_request() == 1);
  Kill(2);
  CrashCoordinator();
  CHECK(Operation(name).metadata().waiting_for() == "the job to run again.");
  JoinWorkers(2);
  CHECK(RequestCheckpoint("j", "r") == name);
  CHECK(orders.at(2).assignment().generation() == 2);
  CHECK(orders.at(2).checkpoint_request() == 1);

  holds_writes = true;
  ReportCheckpoint(6, 1);
  CHECK(!Operation(name).done());
  holds_writes = false;
  CatchUp();
  ReportCheckpoint(9, 1);
  CrashCoordinator();
  CHECK(Operation(name).checkpoint().step() == 6);
}

TEST_CASE_METHOD(RunningJob, "an operation fails with its write, or with its job") {
  const std::string first = RequestCheckpoint("j");
  ReportCheckpoint(3, 0, /*failed=*/1, "No space left on device");
  CHECK_THAT(Operation(first).error().message(), ContainsSubstring("No space left"));
  CHECK(Job("j").state() == v1::Job::RUNNING);

  const std::string second = RequestCheckpoint("j");
  Report(1, Status::FAILED, 4, "bad cell");
  CHECK_THAT(Operation(second).error().message(), ContainsSubstring("ended as FAILED"));
  CHECK(RefusalOf([&] { RequestCheckpoint("j"); }) == Reason::kJobEnded);
}

TEST_CASE_METHOD(RunningJob, "requests for checkpoints are refused with a reason") {
  Submit(SampleSubmission("queued", 2));
  CHECK(RefusalOf([&] { RequestCheckpoint("queued"); }) == Reason::kJobNotStarted);
  RequestCheckpoint("j", "r");
  CHECK(RefusalOf([&] { RequestCheckpoint("queued", "r"); }) == Reason::kRequestIdReused);
  for (size_t open = 1; open < kMostOpenOperations; ++open)
    RequestCheckpoint("j");
  CHECK(RefusalOf([&] { RequestCheckpoint("j"); }) == Reason::kLimitReached);
  for (const char* name :
       {"", "jobs/", "jobs/j/operations/", "jobs/j/operations/0", "jobs/j/operations/101",
        "jobs/j/operations/1x", "jobs/x/operations/1"}) {
    CHECK(RefusalOf([&] { Operation(name); }) == Reason::kOperationNotFound);
  }
}

}  // namespace
}  // namespace tessera
