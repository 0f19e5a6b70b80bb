// The queue, the pool and a job's end.
#include "daemon/coordinator/state_machine.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "daemon/coordinator/requests.h"
#include "tests/daemon/coordinator/test_cluster.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Status = v1::AttemptStatus;
using Reason = Refusal::Reason;
using namespace std::chrono_literals;

struct Cluster : TestCluster {
  std::optional<Reason> RefusalToAdmit(WorkerId worker, const v1::WorkerIdentity& identity) {
    return RefusalOf([&] { Apply(WorkerJoined{worker, identity}); });
  }
};

TEST_CASE_METHOD(Cluster, "a job for the whole pool waits for the launch and follows its order") {
  Submit(SampleSubmission("j", 0));
  CHECK_THAT(Job("j").waiting_for(), ContainsSubstring("the pool is empty"));
  Join(LaunchedIdentity("a", 13, 3, 4));
  Join(LaunchedIdentity("b", 10, 0, 4));
  Join(LaunchedIdentity("a", 12, 2, 4));
  Pass(1h);
  CHECK_THAT(Job("j").waiting_for(), ContainsSubstring("3 of its 4 workers"));
  Join(LaunchedIdentity("b", 11, 1, 4));

  CHECK(PidsOf("j") == std::vector{10, 11, 12, 13});
  CHECK(Job("j").waiting_for().empty());
  const v1::Assignment& assignment = orders.at(12).assignment();
  CHECK(assignment.rank() == 2);
  CHECK(assignment.store_address() == "store:10");
  CHECK(assignment.out_dir() == "/out/j");
  CHECK(assignment.plan().tables(0).tiles(2).column_begin() == 4);
}

TEST_CASE_METHOD(Cluster, "a launch that lost a worker is waited for only briefly") {
  Join(LaunchedIdentity("a", 1, 0, 2));
  Join(LaunchedIdentity("a", 2, 1, 2));
  Apply(WorkerDisconnected{2});
  Submit(SampleSubmission("j", 0));
  Pass(Deadlines{}.rejoin - 1ms);
  CHECK(Job("j").state() == v1::Job::PENDING);
  Pass(1ms);
  CHECK(PidsOf("j") == std::vector{1});
}

TEST_CASE_METHOD(Cluster, "jobs share the pool in order, but an oversized one lets others pass") {
  JoinWorkers(3);
  Submit(SampleSubmission("oversized", 4));
  Submit(SampleSubmission("first", 2));
  Submit(SampleSubmission("second", 2));
  Submit(SampleSubmission("third", 1));
  CHECK_THAT(Job("oversized").waiting_for(), ContainsSubstring("the pool has 3 on CPUs"));
  CHECK(Job("first").state() == v1::Job::RUNNING);
  CHECK_THAT(Job("second").waiting_for(), ContainsSubstring("2 workers to be idle"));
  CHECK_THAT(Job("third").waiting_for(), ContainsSubstring("job second"));

  Cancel("second");
  CHECK(Job("second").state() == v1::Job::CANCELLED);
  CHECK(PidsOf("third") == std::vector{3});
}

TEST_CASE_METHOD(Cluster, "a job takes the smallest host that holds it") {
  JoinWorkers(3);
  Join(SampleIdentity("b", 4));
  Join(SampleIdentity("b", 5));
  Submit(SampleSubmission("j", 2));
  CHECK(PidsOf("j") == std::vector{4, 5});
}

TEST_CASE_METHOD(Cluster, "a job has one kind of device, GPUs for choice") {
  JoinWorkers(2);
  v1::WorkerIdentity gpu = SampleIdentity("a", 3);
  gpu.mutable_device()->set_kind(v1::Device::CUDA);
  Join(gpu);
  Submit(SampleSubmission("three", 3));
  Submit(SampleSubmission("all", 0));
  Submit(SampleSubmission("two", 2));
  CHECK(Job("three").state() == v1::Job::PENDING);
  CHECK(PidsOf("all") == std::vector{3});
  CHECK(PidsOf("two") == std::vector{1, 2});
}

TEST_CASE_METHOD(Cluster, "a job's end shows, and frees its folder, only once it is saved") {
  holds_saves = true;
  JoinWorkers(2);
  Submit(SampleSubmission("j", 2));
  Report(1, Status::FINISHED, 9);
  Apply(WorkerDisconnected{1});
  Report(2, Status::FINISHED, 9);
  CHECK(Job("j").state() == v1::Job::RUNNING);
  JobSubmitted next = SampleSubmission("next", 1);
  next.submission.set_out_dir("/out/j");
  CHECK(RefusalOf([&] { Submit(next); }) == Reason::kOutDirInUse);

  holds_saves = false;
  SECTION("saved") {
    CatchUp();
    CHECK(Job("j").state() == v1::Job::SUCCEEDED);
    CHECK(Job("j").SerializeAsString() == job_files.at("j").SerializeAsString());
    CHECK(!machine().job("j").bulk.spec);
    CHECK(!machine().job("j").bulk.plan);
    Submit(next);
    CHECK(Job("next").state() == v1::Job::PENDING);
    Heartbeat(2);
    CHECK(Job("next").state() == v1::Job::RUNNING);
  }
  SECTION("saved by the next coordinator") {
    CrashCoordinator();
    CHECK(job_files.at("j").state() == v1::Job::SUCCEEDED);
    CHECK(Job("j").SerializeAsString() == job_files.at("j").SerializeAsString());
  }
  SECTION("not saved") {
    save_error = "disk full";
    CatchUp();
    CHECK(Job("j").state() == v1::Job::FAILED);
    CHECK(Job("j").error() == "disk full");
  }
}

TEST_CASE_METHOD(Cluster, "a failure names its root cause") {
  JoinWorkers(3);
  Submit(SampleSubmission("j", 3));
  Report(2, Status::RUNNING, 6);
  Report(1, Status::PEER_FAILED, 7, "connection reset");
  Report(3, Status::PEER_FAILED, 7, "connection closed");
  Pass(Deadlines{}.root_cause - 1ms);
  REQUIRE(Job("j").state() == v1::Job::RUNNING);

  const std::string culprit = "rank 1 (host a, pid 2, last step 6) ";
  SECTION("an error") {
    Report(2, Status::FAILED, 6, "bad cell");
    CHECK(Job("j").error() == culprit + "failed: bad cell");
  }
  SECTION("a death") {
    Apply(WorkerDisconnected{2});
    Pass(1s);
    CHECK_THAT(Job("j").error(), StartsWith(culprit + "died"));
  }
  SECTION("a rank that never notices") {
    Pass(1ms);
    CHECK_THAT(Job("j").error(), StartsWith(culprit + "did not answer; rank 0"));
  }
  SECTION("none, if all blame each other") {
    Report(2, Status::PEER_FAILED, 6, "timed out");
    CHECK_THAT(Job("j").error(),
               StartsWith("rank 0 (host a, pid 1, last step 7) lost its peers: connection reset"));
  }
  CHECK(Job("j").state() == v1::Job::FAILED);
  CHECK(orders.at(1).action() == v1::WorkerOrders::IDLE);
}

TEST_CASE_METHOD(Cluster, "a cancel waits for the ranks, but not for ever") {
  JoinWorkers(2);
  Submit(SampleSubmission("j", 2));
  Cancel("j");
  CHECK(orders.at(2).action() == v1::WorkerOrders::STOP);
  v1::Job::State expected = v1::Job::CANCELLED;
  SECTION("they stop") {
    Report(1, Status::STOPPED, 4);
    CHECK(Job("j").state() == v1::Job::RUNNING);
    Report(2, Status::STOPPED, 4);
  }
  SECTION("they are stuck") {
    Pass(Deadlines{}.stop - 1ms);
    Cancel("j");
    CHECK(Job("j").state() == v1::Job::RUNNING);
    Pass(1ms);
  }
  SECTION("one dies") {
    Kill(1);
  }
  SECTION("they write a long checkpoint, and then it stalls") {
    v1::WorkerStatus status = StatusOf(1, Status::RUNNING, 4);
    status.mutable_attempt()->mutable_progress()->set_phase(v1::Progress::CHECKPOINTING);
    Apply(WorkerReported{1, status});
    Pass(10 * Deadlines{}.stop);
    CHECK(Job("j").state() == v1::Job::RUNNING);
    status.mutable_attempt()->set_stalled_seconds(20);
    Apply(WorkerReported{1, status});
    Pass(1ms);
  }
  SECTION("they were done anyway") {
    Report(1, Status::FINISHED, 4);
    Report(2, Status::FINISHED, 4);
    expected = v1::Job::SUCCEEDED;
  }
  CHECK(Job("j").state() == expected);
  CHECK(Job("j").error().empty());
}

TEST_CASE_METHOD(Cluster, "late reports and those of another generation change nothing") {
  JoinWorkers(2);
  Submit(SampleSubmission("j", 2));
  Report(2, Status::RUNNING, 5);
  Report(1, Status::RUNNING, 4);
  Report(2, Status::RUNNING, 3);
  v1::WorkerStatus old_news = StatusOf(1, Status::FAILED, 9);
  old_news.mutable_attempt()->set_generation(0);
  Apply(WorkerReported{1, old_news});
  CHECK(Job("j").state() == v1::Job::RUNNING);
  CHECK(Job("j").step() == 5);
  CHECK(Job("j").workers(0).step() == 4);
}

TEST_CASE_METHOD(Cluster, "a worker must have the version, and a rank of its own") {
  v1::WorkerIdentity outdated = SampleIdentity("a", 9);
  outdated.set_version("0.9");
  CHECK(RefusalToAdmit(9, outdated) == Reason::kVersionMismatch);
  CHECK(RefusalToAdmit(9, SampleIdentity("", 9)) == Reason::kInvalidRequest);

  Join(LaunchedIdentity("a", 1, 0, 2));
  CHECK(!RefusalToAdmit(3, LaunchedIdentity("another one-node launch", 3, 0, 2)));
  Join(LaunchedIdentity("node 0", 4, 0, 4));
  CHECK(RefusalToAdmit(5, LaunchedIdentity("also node 0", 5, 0, 4)) == Reason::kRankTaken);

  CHECK(!RefusalToAdmit(6, LaunchedIdentity("a", 1, 0, 2)));
  CHECK(!orders.contains(1));
  CHECK(orders.contains(6));

  Pass(Deadlines{}.reconnect, /*silent=*/{4});
  CHECK(!RefusalToAdmit(7, LaunchedIdentity("also node 0", 7, 0, 4)));
  CHECK(!orders.contains(4));
}

TEST_CASE_METHOD(Cluster, "a request's id is remembered, also by the next coordinator") {
  JobSubmitted request = SampleSubmission("j", 1);
  request.submission.set_request_id("r");
  Submit(request);
  CrashCoordinator();
  CHECK(FindEarlierJob(machine(), "r", 0)->id() == "j");
  CHECK(FindEarlierJob(machine(), "", 0) == nullptr);
  CHECK(RefusalOf([&] { FindEarlierJob(machine(), "r", 1); }) == Reason::kRequestIdReused);
}

TEST_CASE_METHOD(Cluster, "the queue has a limit, which a cancel makes room under") {
  JobSubmitted job = SampleSubmission("", 1);
  for (size_t index = 0; index < kMostLiveJobs; ++index) {
    job.submission.set_job_id(std::to_string(index));
    job.submission.set_out_dir(std::to_string(index));
    Apply(job);
  }
  CHECK(RefusalOf([&] { Submit(SampleSubmission("j", 1)); }) == Reason::kLimitReached);
  Cancel("7");
  Submit(SampleSubmission("j", 1));
  JoinWorkers(1);
  Pass(1ms);
  CHECK(Job("0").state() == v1::Job::RUNNING);
}

TEST_CASE("a shutdown takes no more jobs, and ends only those of a private coordinator") {
  for (const bool is_private : {false, true}) {
    TestCluster cluster(is_private);
    cluster.JoinWorkers(1);
    cluster.Submit(SampleSubmission("cancelled", 1));
    cluster.Submit(SampleSubmission("pending", 1));
    cluster.Cancel("cancelled");
    cluster.Apply(ShutdownRequested{"time is up"});
    cluster.Pass(1h);
    CHECK(cluster.machine().IsSettled());
    CHECK(cluster.Job("cancelled").state() == (is_private ? v1::Job::CANCELLED : v1::Job::RUNNING));
    CHECK(cluster.Job("pending").error() == (is_private ? "time is up" : ""));
    CHECK(cluster.orders.empty());
    CHECK(cluster.RefusalOf([&] { cluster.Submit(SampleSubmission("late", 1)); }) ==
          Reason::kShuttingDown);
  }
}

TEST_CASE_METHOD(Cluster, "a job whose planning hangs holds up no other, and not for ever") {
  JoinWorkers(2);
  holds_plans = true;
  Submit(SampleSubmission("stuck", 1));
  Submit(SampleSubmission("j", 1));
  CHECK(machine().job("j").planning_since);
  Cancel("j");
  CHECK(Job("j").state() == v1::Job::CANCELLED);
  Pass(Deadlines{}.plan);
  CHECK_THAT(Job("stuck").error(), ContainsSubstring("within 300 seconds"));
  holds_plans = false;
  Submit(SampleSubmission("next", 2));
  CHECK(PidsOf("next") == std::vector{1, 2});
}

TEST_CASE_METHOD(Cluster, "a worker on loopback is moved when the pool spans machines") {
  v1::WorkerIdentity local = SampleIdentity("a", 1);
  local.set_address("127.0.0.1");
  Join(local);
  CHECK(orders.at(1).peer_address().empty());
  v1::WorkerIdentity remote = SampleIdentity("b", 2);
  remote.set_address("192.0.2.2");
  Join(remote);
  CHECK(orders.at(1).peer_address() == "192.0.2.2");
  Submit(SampleSubmission("j", 2));

  v1::WorkerStatus status;
  status.set_orders_revision(orders.at(1).revision());
  status.set_store_address("192.0.2.1:7");
  SECTION("it moves") {
    status.set_address("192.0.2.1");
    Apply(WorkerReported{1, status});
    CHECK(orders.at(2).assignment().store_address() == "192.0.2.1:7");
  }
  SECTION("it was told to stay") {
    Heartbeat(1);
    CHECK_THAT(Job("j").error(), ContainsSubstring("--local-addr"));
  }
}

TEST_CASE_METHOD(Cluster, "a job for the whole pool takes the largest multiple of its replicas") {
  JoinWorkers(5);
  Submit(SampleSubmission("too wide", 0, SampleSpec(/*replicas=*/6)));
  Submit(SampleSubmission("j", 0, SampleSpec(/*replicas=*/2)));
  CHECK_THAT(Job("too wide").waiting_for(), StartsWith("6 workers"));
  CHECK(PidsOf("j").size() == 4);
  CHECK(Job("j").plan().features_size() == 1);
  CHECK(orders.at(1).assignment().plan().replicas_size() == 2);
  CHECK(orders.at(1).assignment().plan().features().empty());
}

}  // namespace
}  // namespace tessera
