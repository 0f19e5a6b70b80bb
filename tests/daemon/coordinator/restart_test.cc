// Who is blamed for an interruption, and how the job goes on.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/daemon/coordinator/test_cluster.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;
using Status = v1::AttemptStatus;
using Why = v1::Interruption;
using namespace std::chrono_literals;

v1::JobSpec RestartedSpec(int max_restarts = 3, int replicas = 1) {
  v1::JobSpec spec = SampleSpec(replicas);
  spec.mutable_restart()->set_max_restarts(max_restarts);
  spec.mutable_restart()->set_backoff_seconds(2);
  spec.mutable_restart()->set_max_backoff_seconds(3);
  return spec;
}

// Its job is "j".
struct RestartingCluster : TestCluster {
  using TestCluster::TestCluster;

  void Begin(int workers, const v1::JobSpec& spec = RestartedSpec()) {
    JoinWorkers(workers);
    Submit(SampleSubmission("j", workers, spec));
  }

  void Stall(WorkerId worker, const char* stage, int seconds) {
    v1::WorkerStatus status = StatusOf(worker, Status::RUNNING, 8);
    status.mutable_attempt()->set_stage(stage);
    status.mutable_attempt()->set_stalled_seconds(seconds);
    status.set_log_tail("its own words");
    Apply(WorkerReported{worker, status});
  }

  void FailInPassing(int checkpoint_step = 0) {
    v1::WorkerStatus status = StatusOf(1, Status::FAILED, 8);
    Status& attempt = *status.mutable_attempt();
    attempt.set_error("Stale file handle");
    attempt.set_is_transient(true);
    attempt.mutable_progress()->mutable_checkpoints()->mutable_latest()->set_step(checkpoint_step);
    Apply(WorkerReported{1, status});
    Heartbeat(1);
  }

  void ReportFromAll(Status::State state) {
    for (const int pid : PidsOf("j"))
      Report(pid, state, 8);
  }

  Why Last() {
    const v1::Job job = Job("j");
    REQUIRE(job.interruptions_size() > 0);
    return job.interruptions(job.interruptions_size() - 1);
  }
};

TEST_CASE_METHOD(RestartingCluster, "a dead worker is named, and its replacement takes its rank") {
  Begin(2);
  const std::string plan = orders.at(1).assignment().plan().SerializeAsString();
  Stall(2, "dense", 0);
  Stall(1, "all-reduce", 0);
  SECTION("its launcher tells first") {}
  SECTION("its call ends first") {
    Apply(WorkerDisconnected{2});
    Pass(Deadlines{}.reconnect - 1ms, {1});
    CHECK(Job("j").state() == v1::Job::RUNNING);
    Pass(1ms, {1});
    CHECK(Last().log_tail() == "its own words");
  }
  Kill(2);
  Kill(2);

  CHECK(Job("j").interruptions_size() == 1);
  CHECK(Last().kind() == Why::DIED);
  CHECK(Last().cause() ==
        R"(rank 1 (host a, pid 2, last step 8, stage "dense") was killed by SIGKILL)");
  CHECK(Last().log_tail() == "last words");
  CHECK(Job("j").state() == v1::Job::PENDING);
  CHECK_THAT(orders.at(1).reason(), StartsWith("generation 1 of job j is over: rank 1"));

  Heartbeat(1);
  Join(SampleIdentity("a", 3));
  CHECK(PidsOf("j") == std::vector{1, 3});
  CHECK(Job("j").restarts() == 1);
  CHECK(Job("j").step() == 8);
  CHECK(orders.at(3).assignment().generation() == 2);
  CHECK(orders.at(3).assignment().plan().SerializeAsString() == plan);
}

TEST_CASE_METHOD(RestartingCluster, "a restart keeps its tiles on other hosts' workers") {
  Begin(2);
  const v1::TablePlan tiles = orders.at(1).assignment().plan().tables(0);
  Kill(2);
  Heartbeat(1);
  Join(SampleIdentity("b", 3));
  CHECK(orders.at(3).assignment().plan().tables(0).SerializeAsString() ==
        tiles.SerializeAsString());
  Cancel("j");
  ReportFromAll(Status::STOPPED);
  Pass(1ms);
  Submit(SampleSubmission("planned anew", 2));
  CHECK(orders.at(3).assignment().plan().tables(0).SerializeAsString() !=
        tiles.SerializeAsString());
}

TEST_CASE_METHOD(RestartingCluster, "a dropped call is no loss, but a new process is") {
  Begin(2);
  Apply(WorkerDisconnected{2});
  v1::WorkerIdentity identity = SampleIdentity("a", 2);
  Join(identity);
  Pass(1min);
  CHECK(orders.at(2).action() == v1::WorkerOrders::RUN);
  CHECK(Job("j").interruptions().empty());

  Apply(WorkerDisconnected{2});
  identity.set_incarnation(1);
  Join(identity);
  CHECK_THAT(Last().cause(), EndsWith("started afresh"));
}

TEST_CASE_METHOD(RestartingCluster,
                 "a silent worker is named, and its launcher is told to kill it") {
  Begin(2);
  Stall(2, "sync", 0);
  Pass(Deadlines{}.silence - 1ms, {2});
  CHECK(StuckWorkers().empty());
  Pass(1ms, {2});
  CHECK(Last().kind() == Why::SILENT);
  CHECK_THAT(Last().cause(), EndsWith(R"(stage "sync") did not answer for 15 seconds)"));
  CHECK(Last().log_tail() == "its own words");
  CHECK(StuckWorkers() == std::vector{2});
  CHECK(StuckWorkers("b").empty());

  SECTION("it is killed") {
    Kill(2);
    CHECK(Last().kind() == Why::SILENT);
  }
  SECTION("it thaws, and learns that its generation is over") {
    Status attempt;
    attempt.set_job_id("j");
    attempt.set_generation(1);
    attempt.set_state(Status::RUNNING);
    Apply(WorkerJoined{2, SampleIdentity("a", 2), attempt});
    CHECK(orders.at(2).action() == v1::WorkerOrders::IDLE);
    CHECK_THAT(orders.at(2).reason(), ContainsSubstring("did not answer for 15 seconds"));
  }
  CHECK(StuckWorkers().empty());
}

TEST_CASE_METHOD(RestartingCluster, "a host that was cut off gets time for its workers to call") {
  Begin(1);
  Pass(Deadlines{}.silence, {1});
  CHECK(StuckWorkers().empty());
  for (Uptime waited{}; waited < Deadlines{}.reconnect; waited += 1s) {
    CHECK(StuckWorkers().empty());
    Pass(1s);
  }
  CHECK(StuckWorkers() == std::vector{1});
}

TEST_CASE_METHOD(RestartingCluster, "a wedge is blamed on the rank that does not complain") {
  Begin(3);
  Stall(1, "all-reduce", 301);
  Stall(2, "dense", 300);
  Stall(3, "all-reduce", 301);
  Pass(1ms);
  Report(1, Status::PEER_FAILED, 8, "timed out");
  CHECK(Job("j").interruptions().empty());
  Report(3, Status::PEER_FAILED, 8, "timed out");
  CHECK(Last().kind() == Why::WEDGED);
  CHECK_THAT(Last().cause(),
             StartsWith("rank 1") && ContainsSubstring("no progress for 300 seconds"));
}

TEST_CASE_METHOD(RestartingCluster, "a lone rank may be slow, but not wedged") {
  Begin(1);
  for (int stage = 0; stage < 3; ++stage) {
    Stall(1, "dense", 299);
    Pass(299s);
  }
  CHECK(Job("j").interruptions().empty());
  Stall(1, "dense", 300);
  Pass(1ms);
  CHECK(Last().kind() == Why::WEDGED);
}

TEST_CASE_METHOD(RestartingCluster,
                 "restarts back off, and a new checkpoint refills their budget") {
  Begin(1);
  for (const Uptime pause : {0s, 2s, 3s}) {
    FailInPassing();
    if (pause > 0s) {
      Pass(pause - 1ms);
      CHECK_THAT(Job("j").waiting_for(), StartsWith("a pause of"));
      Pass(1ms);
    }
    REQUIRE(Job("j").state() == v1::Job::RUNNING);
  }
  SECTION("without one") {
    FailInPassing();
    CHECK(Job("j").restarts() == 3);
    CHECK_THAT(Job("j").error(),
               ContainsSubstring("failed: Stale file handle. The job has used up"));
  }
  SECTION("with one each time, and the history stays short") {
    for (int step = 1; step <= 30; ++step)
      FailInPassing(step);
    CHECK(Job("j").restarts() == 33);
    CHECK(Job("j").interruptions_size() == 20);
    CHECK(Last().generation() == 33);
  }
  SECTION("an error that would repeat does not wait for it") {
    FailInPassing(1);
    Report(1, Status::FAILED, 8, "the loss is NaN");
    CHECK_THAT(Job("j").error(), EndsWith("failed: the loss is NaN"));
  }
}

TEST_CASE_METHOD(RestartingCluster, "a worker that has to leave costs its job no restart") {
  Begin(2, RestartedSpec(/*max_restarts=*/0));
  v1::WorkerStatus status = StatusOf(2, Status::RUNNING, 8);
  status.set_wishes_to_leave("it received SIGTERM");
  Apply(WorkerReported{2, status});
  status.mutable_attempt()->set_state(Status::STOPPED);
  status.set_leaving("it received SIGTERM");
  Apply(WorkerReported{2, status});
  Pass(1min);
  CHECK(orders.at(1).action() == v1::WorkerOrders::RUN);

  Report(1, Status::STOPPED, 8);
  CHECK(Last().kind() == Why::LEFT);
  CHECK(!Last().counted());
  CHECK_THAT(Last().cause(), StartsWith("rank 1") && EndsWith("left: it received SIGTERM"));
  Heartbeat(1);
  Join(SampleIdentity("a", 3));
  CHECK(Job("j").generation() == 2);
}

TEST_CASE("a worker that is lost for good fails a private coordinator's job, and holds up others") {
  for (const bool is_private : {false, true}) {
    TestCluster cluster(is_private);
    cluster.Submit(SampleSubmission("j", 1, RestartedSpec()));
    cluster.Kill(7, /*is_replaced=*/false);
    const v1::Job job = cluster.Job("j");
    CHECK(job.state() == (is_private ? v1::Job::FAILED : v1::Job::PENDING));
    CHECK_THAT(job.error() + job.waiting_for(),
               ContainsSubstring("(pid 7) of the launcher a was killed") && EndsWith("last words"));
  }
}

TEST_CASE_METHOD(RestartingCluster, "a job for the whole pool keeps its size") {
  JoinWorkers(2);
  Submit(SampleSubmission("j", 0, RestartedSpec()));
  Kill(2);
  Pass(1h);
  CHECK_THAT(Job("j").waiting_for(), StartsWith("2 workers"));
  Join(SampleIdentity("a", 3));
  Join(SampleIdentity("a", 4));
  Pass(1h);
  CHECK(PidsOf("j") == std::vector{1, 3});
}

TEST_CASE_METHOD(RestartingCluster,
                 "an elastic job shrinks and grows by replicas, ever more warily") {
  JoinWorkers(4);
  JobSubmitted job = SampleSubmission("j", 6, RestartedSpec(9, /*replicas=*/2));
  job.submission.set_min_worker_count(2);
  Submit(job);
  CHECK(PidsOf("j").size() == 4);

  for (const Uptime wait : {Deadlines{}.grow, 2 * Deadlines{}.grow}) {
    Kill(4);
    Pass(Deadlines{}.rejoin - 1ms);
    CHECK(Job("j").state() == v1::Job::PENDING);
    Pass(1ms);
    REQUIRE(PidsOf("j") == std::vector{1, 2});
    ReportFromAll(Status::RUNNING);
    Pass(1h);
    CHECK(orders.at(1).action() == v1::WorkerOrders::RUN);

    Join(SampleIdentity("a", 4));
    Pass(wait - 1ms);
    CHECK(orders.at(1).action() == v1::WorkerOrders::RUN);
    Pass(1ms);
    REQUIRE(orders.at(1).action() == v1::WorkerOrders::STOP);
    ReportFromAll(Status::STOPPED);
    CHECK(Last().kind() == Why::GREW);
    CHECK(!Last().counted());
    Pass(1ms);
    CHECK(PidsOf("j").size() == 4);
  }
}

TEST_CASE_METHOD(RestartingCluster, "a job for the whole of an elastic launch is elastic") {
  for (int rank = 0; rank < 2; ++rank) {
    v1::WorkerIdentity identity = LaunchedIdentity("a", rank + 1, rank, 4);
    identity.mutable_launch()->set_min_world_size(1);
    Join(identity);
  }
  Submit(SampleSubmission("j", 0, RestartedSpec()));
  Pass(Deadlines{}.rejoin);
  CHECK(PidsOf("j").size() == 2);
  Kill(2);
  Pass(Deadlines{}.rejoin);
  CHECK(PidsOf("j").size() == 1);
}

}  // namespace
}  // namespace tessera
