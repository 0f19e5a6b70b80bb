// Absent and unreachable workers, folders that fail, and specs that fill the memory.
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

v1::WorkerIdentity Returning(v1::WorkerIdentity identity) {
  identity.set_has_joined_before(true);
  return identity;
}

struct Mishaps : TestCluster {
  // The launcher "a" calls every second, and has these pids by rank. Returns the stuck ones.
  std::vector<int> Supervise(const std::vector<int>& pids, Uptime time) {
    v1::SuperviseRequest request;
    request.set_launcher("a");
    for (int rank = 0; rank < std::ssize(pids); ++rank) {
      v1::LiveWorker& worker = *request.add_workers();
      worker.set_pid(pids[rank]);
      worker.set_launch_rank(rank);
    }
    Apply(LauncherCalled{request});
    for (; time > 0s; time -= 1s) {
      Pass(1s);
      Apply(LauncherCalled{request});
    }
    return StuckWorkers();
  }

  void JoinAt(const std::string& host, int pid, const std::string& address) {
    v1::WorkerIdentity identity = SampleIdentity(host, pid);
    identity.set_address(address);
    Join(identity);
  }

  void SubmitElasticJob() {
    JobSubmitted job = SampleSubmission("j", 0);
    job.submission.set_min_worker_count(1);
    Submit(job);
  }
};

TEST_CASE_METHOD(Mishaps, "after a restart, a launch that has lost a host is not waited for") {
  Join(Returning(LaunchedIdentity("a", 1, 0, 4)));
  Submit(SampleSubmission("j", 0));
  Pass(Deadlines{}.rejoin - 1ms);
  CHECK(Job("j").state() == v1::Job::PENDING);
  Pass(1ms);
  CHECK(PidsOf("j") == std::vector{1});
}

TEST_CASE_METHOD(Mishaps, "a job that waits for a launch at a standstill lets others pass") {
  Join(LaunchedIdentity("a", 1, 0, 4));
  Submit(SampleSubmission("all", 0));
  Submit(SampleSubmission("one", 1));
  Pass(Deadlines{}.rejoin - 1ms);
  CHECK(Job("one").state() == v1::Job::PENDING);
  Pass(1ms);
  CHECK(PidsOf("one") == std::vector{1});
  CHECK_THAT(Job("all").waiting_for(), ContainsSubstring("1 of its 4 workers"));
}

TEST_CASE_METHOD(Mishaps, "live workers that stay out of the pool are stuck") {
  // The first runs under a script with the pid 9.
  Join(LaunchedIdentity("a", 1, 0, 3));
  CHECK(Supervise({9, 2, 3}, Deadlines{}.afresh - 1s).empty());
  CHECK(Supervise({9, 2, 3}, 1s) == std::vector{2, 3});
  Join(LaunchedIdentity("a", 2, 1, 3));
  CHECK(Supervise({9, 2, 3}, 1s) == std::vector{3});
  CrashCoordinator();
  CHECK(Supervise({9, 2, 3}, Deadlines{}.afresh) == std::vector{2, 3, 9});
}

TEST_CASE_METHOD(Mishaps, "a replacement may greet before its forerunner's call has closed") {
  Join(LaunchedIdentity("a", 1, 0, 1));
  Submit(SampleSubmission("j", 1));
  Join(LaunchedIdentity("a", 2, 0, 1));
  CHECK(!orders.contains(1));
  CHECK_THAT(Job("j").error(), ContainsSubstring("died and was replaced"));
  CHECK(RefusalOf([&] { Join(Returning(LaunchedIdentity("a", 1, 0, 1))); }) == Reason::kRankTaken);
}

TEST_CASE_METHOD(Mishaps, "an elastic job leaves out a worker that its ranks cannot reach") {
  JoinAt("b", 2, "192.0.2.2");
  SubmitElasticJob();
  Report(2, Status::RUNNING, 1);
  JoinAt("a", 1, "127.0.0.1");
  Pass(1h);
  CHECK(orders.at(2).action() == v1::WorkerOrders::RUN);

  JoinAt("c", 3, "192.0.2.3");
  Pass(Deadlines{}.grow);
  REQUIRE(orders.at(2).action() == v1::WorkerOrders::STOP);
  Report(2, Status::STOPPED, 2);
  Pass(1ms);
  CHECK(PidsOf("j") == std::vector{2, 3});
}

TEST_CASE_METHOD(Mishaps, "an elastic job whose own workers stay on loopback stops only once") {
  JoinAt("a", 1, "127.0.0.1");
  JoinAt("a", 2, "127.0.0.1");
  SubmitElasticJob();
  Report(1, Status::RUNNING, 1);
  JoinAt("b", 3, "192.0.2.2");
  Pass(Deadlines{}.grow);
  REQUIRE(orders.at(1).action() == v1::WorkerOrders::STOP);
  Report(1, Status::STOPPED, 2);
  Report(2, Status::STOPPED, 2);
  Pass(Deadlines{}.rejoin);
  REQUIRE(PidsOf("j") == std::vector{1, 2});
  Report(1, Status::RUNNING, 3);
  Pass(1h);
  CHECK(orders.at(1).action() == v1::WorkerOrders::RUN);
}

TEST_CASE_METHOD(Mishaps, "job.json is tried again, but not for ever") {
  JoinWorkers(1);
  Submit(SampleSubmission("j", 1));
  holds_saves = true;
  Report(1, Status::FINISHED, 9);
  const JobSaved failure{"j", "I/O error", /*is_transient=*/true};

  SECTION("it fails once") {
    holds_saves = false;
    save_error = failure.error;
    is_save_error_transient = true;
    CatchUp();
    CHECK(Job("j").state() == v1::Job::RUNNING);
    save_error.clear();
    is_save_error_transient = false;
    Pass(1s);
    CHECK(Job("j").state() == v1::Job::SUCCEEDED);
  }
  SECTION("it always fails") {
    for (int tries = 0; tries < 8; ++tries) {
      CHECK(Job("j").state() == v1::Job::RUNNING);
      Apply(failure);
      Pass(1s);
    }
    CHECK(Job("j").error() == failure.error);
  }
  SECTION("it hangs") {
    Pass(60s - 1ms);
    CHECK(Job("j").state() == v1::Job::RUNNING);
    Pass(1ms);
    CHECK_THAT(Job("j").error(), ContainsSubstring("job.json within 60 seconds"));
    holds_saves = false;
    CatchUp();
    CHECK(Job("j").state() == v1::Job::FAILED);
  }
}

TEST_CASE_METHOD(Mishaps, "the live jobs' specs have a budget of bytes") {
  JobSubmitted large = SampleSubmission("large", 1);
  large.bulk.spec_bytes = kMostLiveSpecBytes - 100;
  Submit(large);
  CHECK(!RefusalOf([&] { VetSpecBytes(machine(), 100); }));
  CHECK(RefusalOf([&] { VetSpecBytes(machine(), 101); }) == Reason::kLimitReached);
  Cancel("large");
  CHECK(machine().live_spec_bytes() == 0);

  Submit(SampleSubmission("j", 1));
  CrashCoordinator();
  CHECK(machine().live_spec_bytes() > SampleSpec().ByteSizeLong());
}

}  // namespace
}  // namespace tessera
