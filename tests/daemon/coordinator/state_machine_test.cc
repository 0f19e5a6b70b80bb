#include "daemon/coordinator/state_machine.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <optional>
#include <set>

#include "daemon/coordinator/refusal.h"
#include "tests/daemon/coordinator/sample_events.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Status = v1::AttemptStatus;
using Reason = Refusal::Reason;
using namespace std::chrono_literals;

// A state machine, with workers that answer their orders at once. A worker's id is its pid.
class Cluster {
 public:
  void Apply(const Event& event) {
    for (const Effect& effect : machine_.Apply(event, {.uptime = now_})) {
      if (const auto* send = std::get_if<SendOrders>(&effect)) orders[send->worker] = send->orders;
      if (const auto* dismiss = std::get_if<DismissWorker>(&effect)) orders.erase(dismiss->worker);
      if (const auto* save = std::get_if<SaveJob>(&effect)) unsaved.push_back(save->job);
    }
    if (saves_at_once && !unsaved.empty()) {
      const std::string id = unsaved.back().id();
      unsaved.pop_back();
      Apply(JobSaved{id});
    }
  }

  std::optional<Reason> RefusalOf(const Event& event) {
    try {
      Apply(event);
      return std::nullopt;
    } catch (const Refusal& refusal) {
      return refusal.reason();
    }
  }

  void Join(const v1::WorkerIdentity& identity) {
    Apply(WorkerJoined{identity.pid(), identity});
    Heartbeat(identity.pid());
  }

  void JoinWorkers(int count) {
    for (int pid = 1; pid <= count; ++pid)
      Join(SampleIdentity("a", pid));
  }

  void Heartbeat(WorkerId worker) {
    v1::WorkerStatus status;
    status.set_orders_revision(orders.at(worker).revision());
    if (orders.at(worker).action() == v1::WorkerOrders::IDLE) {
      status.set_store_address("store:" + std::to_string(worker));
      if (memory) *status.add_memories() = *memory;
    }
    Apply(WorkerReported{worker, status});
  }

  void Report(WorkerId worker, Status::State state, int step, const std::string& error = "",
              int generation = 1) {
    v1::WorkerStatus status;
    status.set_orders_revision(orders.at(worker).revision());
    Status& attempt = *status.mutable_attempt();
    attempt.set_job_id(orders.at(worker).assignment().job_id());
    attempt.set_generation(generation);
    attempt.set_state(state);
    attempt.set_error(error);
    attempt.mutable_progress()->set_step(step);
    Apply(WorkerReported{worker, status});
  }

  void ReportSyncs(WorkerId worker, const v1::SyncProgress& sync) {
    v1::WorkerStatus status;
    status.set_orders_revision(orders.at(worker).revision());
    Status& attempt = *status.mutable_attempt();
    attempt.set_job_id(orders.at(worker).assignment().job_id());
    attempt.set_generation(1);
    attempt.set_state(Status::RUNNING);
    *attempt.mutable_progress()->mutable_sync() = sync;
    Apply(WorkerReported{worker, status});
  }

  void ShareMemory(int64_t free_gibibytes) {
    memory.emplace();
    memory->set_id("shared");
    memory->set_name("the memory");
    memory->set_total_bytes(int64_t{16} << 30);
    memory->set_free_bytes(free_gibibytes << 30);
  }

  void Pass(Uptime time, const std::set<WorkerId>& silent = {}) {
    now_ += time;
    for (const auto& [worker, unused] : std::map(orders)) {
      if (!silent.contains(worker)) Heartbeat(worker);
    }
    Apply(Tick{});
  }

  v1::Job Job(const std::string& id) const { return Describe(machine_.job(id)); }

  std::vector<int> PidsOf(const std::string& id) const {
    const v1::Job job = Job(id);
    std::vector<int> pids;
    for (const v1::JobWorker& worker : job.workers())
      pids.push_back(worker.pid());
    return pids;
  }

  std::map<WorkerId, v1::WorkerOrders> orders;  // The latest, for each worker in the pool.
  std::vector<v1::Job> unsaved;
  bool saves_at_once = true;
  std::optional<v1::MemoryReport> memory;  // What every idle worker reports.

 private:
  StateMachine machine_{kTestVersion, Deadlines{}};
  Uptime now_{};
};

// One of a launch with two workers on each node.
v1::WorkerIdentity Launched(const std::string& launcher, int pid, int rank, int world_size) {
  v1::WorkerIdentity identity = SampleIdentity(launcher, pid);
  v1::Launch& launch = *identity.mutable_launch();
  launch.set_rendezvous("none@127.0.0.1:29500");
  launch.set_rank(rank);
  launch.set_local_rank(rank % 2);
  launch.set_group_rank(rank / 2);
  launch.set_world_size(world_size);
  launch.set_local_world_size(2);
  return identity;
}

TEST_CASE_METHOD(Cluster, "a job for the whole pool waits for the launch and follows its order") {
  Apply(SampleSubmission("j", 0));
  CHECK_THAT(Job("j").waiting_for(), ContainsSubstring("the pool is empty"));
  Join(Launched("a", 13, 3, 4));
  Join(Launched("b", 10, 0, 4));
  Join(Launched("a", 12, 2, 4));
  Pass(1h);
  CHECK_THAT(Job("j").waiting_for(), ContainsSubstring("3 of its 4 workers"));
  Join(Launched("b", 11, 1, 4));

  CHECK(PidsOf("j") == std::vector{10, 11, 12, 13});
  CHECK(Job("j").waiting_for().empty());
  const v1::Assignment& assignment = orders.at(12).assignment();
  CHECK(assignment.rank() == 2);
  CHECK(assignment.store_address() == "store:10");
  CHECK(assignment.out_dir() == "/out/j");
  CHECK(assignment.plan().tables(0).tiles(2).column_begin() == 4);
}

TEST_CASE_METHOD(Cluster, "a launch that lost a worker is waited for only briefly") {
  Join(Launched("a", 1, 0, 2));
  Join(Launched("a", 2, 1, 2));
  Apply(WorkerDisconnected{2});
  Apply(SampleSubmission("j", 0));
  Pass(Deadlines{}.rejoin - 1ms);
  CHECK(Job("j").state() == v1::Job::PENDING);
  Pass(1ms);
  CHECK(PidsOf("j") == std::vector{1});
}

TEST_CASE_METHOD(Cluster, "jobs share the pool in order, but an oversized one lets others pass") {
  JoinWorkers(3);
  Apply(SampleSubmission("oversized", 4));
  Apply(SampleSubmission("first", 2));
  Apply(SampleSubmission("second", 2));
  Apply(SampleSubmission("third", 1));
  CHECK_THAT(Job("oversized").waiting_for(), ContainsSubstring("the pool has 3 on CPUs"));
  CHECK(Job("first").state() == v1::Job::RUNNING);
  CHECK_THAT(Job("second").waiting_for(), ContainsSubstring("2 workers to be idle"));
  CHECK_THAT(Job("third").waiting_for(), ContainsSubstring("job second"));

  Apply(CancelRequested{"second"});
  CHECK(Job("second").state() == v1::Job::CANCELLED);
  CHECK(PidsOf("third") == std::vector{3});
}

TEST_CASE_METHOD(Cluster, "a job takes the smallest host that holds it") {
  JoinWorkers(3);
  Join(SampleIdentity("b", 4));
  Join(SampleIdentity("b", 5));
  Apply(SampleSubmission("j", 2));
  CHECK(PidsOf("j") == std::vector{4, 5});
}

TEST_CASE_METHOD(Cluster, "a job has one kind of device, GPUs for choice") {
  JoinWorkers(2);
  v1::WorkerIdentity gpu = SampleIdentity("a", 3);
  gpu.mutable_device()->set_kind(v1::Device::CUDA);
  Join(gpu);
  Apply(SampleSubmission("three", 3));
  Apply(SampleSubmission("all", 0));
  Apply(SampleSubmission("two", 2));
  CHECK(Job("three").state() == v1::Job::PENDING);
  CHECK(PidsOf("all") == std::vector{3});
  CHECK(PidsOf("two") == std::vector{1, 2});
}

TEST_CASE_METHOD(Cluster, "a job's end shows, and frees its folder, only once it is saved") {
  saves_at_once = false;
  JoinWorkers(2);
  Apply(SampleSubmission("j", 2));
  Report(1, Status::FINISHED, 9);
  CHECK(unsaved.empty());
  Apply(WorkerDisconnected{1});
  Report(2, Status::FINISHED, 9);
  REQUIRE(unsaved.size() == 1);
  CHECK(unsaved[0].state() == v1::Job::SUCCEEDED);
  CHECK(Job("j").state() == v1::Job::RUNNING);
  JobSubmitted next = SampleSubmission("next", 1);
  next.out_dir = "/out/j";
  CHECK(RefusalOf(next) == Reason::kOutDirInUse);

  SECTION("saved") {
    Apply(JobSaved{"j"});
    CHECK(Job("j").SerializeAsString() == unsaved[0].SerializeAsString());
    Apply(next);
    CHECK(Job("next").state() == v1::Job::PENDING);
    Heartbeat(2);
    CHECK(Job("next").state() == v1::Job::RUNNING);
  }
  SECTION("not saved") {
    Apply(JobSaved{"j", "disk full"});
    CHECK(Job("j").state() == v1::Job::FAILED);
    CHECK(Job("j").error() == "disk full");
  }
}

TEST_CASE_METHOD(Cluster, "a failure names its root cause") {
  JoinWorkers(3);
  Apply(SampleSubmission("j", 3));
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
    CHECK_THAT(Job("j").error(), StartsWith(culprit + "died"));
  }
  SECTION("a rank that never notices") {
    Pass(1ms);
    CHECK_THAT(Job("j").error(), StartsWith(culprit + "did not answer; rank 0"));
  }
  SECTION("none, if all blame each other") {
    Report(2, Status::PEER_FAILED, 6, "timed out");
    CHECK(Job("j").error() ==
          "rank 0 (host a, pid 1, last step 7) lost its peers: connection reset");
  }
  CHECK(Job("j").state() == v1::Job::FAILED);
  CHECK(orders.at(1).action() == v1::WorkerOrders::IDLE);
}

TEST_CASE_METHOD(Cluster, "a silent worker is dismissed and fails its job") {
  JoinWorkers(2);
  Apply(SampleSubmission("j", 2));
  Pass(Deadlines{}.silence - 1ms, {2});
  CHECK(Job("j").state() == v1::Job::RUNNING);
  Pass(1ms, {2});
  CHECK(Job("j").error() == "rank 1 (host a, pid 2, last step 0) did not answer for 15 seconds");
  CHECK(!orders.contains(2));
}

TEST_CASE_METHOD(Cluster, "a cancel waits for the ranks, but not for ever") {
  JoinWorkers(2);
  Apply(SampleSubmission("j", 2));
  Apply(CancelRequested{"j"});
  CHECK(orders.at(2).action() == v1::WorkerOrders::STOP);
  v1::Job::State expected = v1::Job::CANCELLED;
  SECTION("they stop") {
    Report(1, Status::STOPPED, 4);
    CHECK(Job("j").state() == v1::Job::RUNNING);
    Report(2, Status::STOPPED, 4);
  }
  SECTION("they are stuck") {
    Pass(Deadlines{}.stop - 1ms);
    Apply(CancelRequested{"j"});
    CHECK(Job("j").state() == v1::Job::RUNNING);
    Pass(1ms);
  }
  SECTION("one dies") {
    Apply(WorkerDisconnected{1});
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
  Apply(SampleSubmission("j", 2));
  Report(2, Status::RUNNING, 5);
  Report(1, Status::RUNNING, 4);
  Report(2, Status::RUNNING, 3);
  Report(1, Status::FAILED, 9, "old news", /*generation=*/0);
  CHECK(Job("j").state() == v1::Job::RUNNING);
  CHECK(Job("j").step() == 5);
  CHECK(Job("j").workers(0).step() == 4);
}

TEST_CASE_METHOD(Cluster, "a worker must have the version, and a rank of its own") {
  v1::WorkerIdentity outdated = SampleIdentity("a", 9);
  outdated.set_version("0.9");
  CHECK(RefusalOf(WorkerJoined{9, outdated}) == Reason::kVersionMismatch);
  CHECK(RefusalOf(WorkerJoined{9, SampleIdentity("", 9)}) == Reason::kInvalidRequest);

  Join(Launched("a", 1, 0, 2));
  CHECK(RefusalOf(WorkerJoined{2, Launched("a", 2, 0, 2)}) == Reason::kRankTaken);
  CHECK(!RefusalOf(WorkerJoined{3, Launched("another one-node launch", 3, 0, 2)}));
  Join(Launched("node 0", 4, 0, 4));
  CHECK(RefusalOf(WorkerJoined{5, Launched("also node 0", 5, 0, 4)}) == Reason::kRankTaken);

  CHECK(!RefusalOf(WorkerJoined{6, Launched("a", 1, 0, 2)}));
  CHECK(!orders.contains(1));
  CHECK(orders.contains(6));
}

TEST_CASE_METHOD(Cluster, "a repeated request acts once") {
  JobSubmitted request = SampleSubmission("j", 1);
  request.request_id = "r";
  Apply(request);
  request.job_id = "again";
  Apply(request);
  CHECK_THROWS_AS(Job("again"), Refusal);
  request.request_hash = 1;
  CHECK(RefusalOf(request) == Reason::kRequestIdReused);
}

TEST_CASE_METHOD(Cluster, "a shutdown ends every job and takes no more") {
  JoinWorkers(1);
  Apply(SampleSubmission("cancelled", 1));
  Apply(SampleSubmission("pending", 1));
  Apply(CancelRequested{"cancelled"});
  Apply(ShutdownRequested{});
  CHECK(Job("cancelled").state() == v1::Job::CANCELLED);
  CHECK(Job("pending").error() == "the coordinator was shut down");
  CHECK(orders.empty());
  CHECK(RefusalOf(SampleSubmission("late", 1)) == Reason::kShuttingDown);
}

TEST_CASE_METHOD(Cluster, "a job for the whole pool takes the largest multiple of its replicas") {
  JoinWorkers(5);
  Apply(SampleSubmission("too wide", 0, /*replicas=*/6));
  Apply(SampleSubmission("j", 0, /*replicas=*/2));
  CHECK_THAT(Job("too wide").waiting_for(), StartsWith("6 workers"));
  CHECK(PidsOf("j").size() == 4);
  CHECK(Job("j").plan().features_size() == 1);
  CHECK(orders.at(1).assignment().plan().replicas_size() == 2);
  CHECK(orders.at(1).assignment().plan().features().empty());
}

TEST_CASE_METHOD(Cluster, "a sync schedule stands in the orders, and rises with each change") {
  Apply(SampleSubmission("j", 2, /*replicas=*/2));
  Apply(SyncIntervalRequested{"j", 5});
  CHECK(Job("j").sync().interval_batches() == 5);
  JoinWorkers(2);
  CHECK(orders.at(2).sync_schedule().revision() == 1);
  CHECK(orders.at(2).sync_schedule().interval_batches() == 5);

  Apply(SyncIntervalRequested{"j", 0});
  Apply(SyncIntervalRequested{"j", 0});
  CHECK(orders.at(1).sync_schedule().revision() == 2);
  CHECK(Job("j").sync().requested().revision() == 2);
  CHECK(Job("j").sync().interval_batches() == 5);

  v1::SyncProgress adopted;
  *adopted.mutable_schedule() = orders.at(1).sync_schedule();
  adopted.set_schedule_since_batch(17);
  ReportSyncs(1, adopted);
  CHECK(Job("j").sync().revision() == 2);
  CHECK(Job("j").sync().interval_batches() == 0);
  CHECK(Job("j").sync().schedule_since_batch() == 17);
}

TEST_CASE_METHOD(Cluster, "a sync request does nothing with one replica, or is refused") {
  JoinWorkers(1);
  Apply(SampleSubmission("j", 1));
  const int64_t revision = orders.at(1).revision();
  Apply(SyncIntervalRequested{"j", 4});
  CHECK(orders.at(1).revision() == revision);
  CHECK(Job("j").sync().interval_batches() == 0);
  CHECK(RefusalOf(SyncIntervalRequested{"j", -1}) == Reason::kInvalidRequest);
  CHECK(RefusalOf(SyncIntervalRequested{"other", 1}) == Reason::kJobNotFound);
  Report(1, Status::FINISHED, 1);
  CHECK(RefusalOf(SyncIntervalRequested{"j", 1}) == Reason::kJobEnded);
}

TEST_CASE_METHOD(Cluster, "the ranks' syncs are combined") {
  JoinWorkers(4);
  JobSubmitted submission = SampleSubmission("j", 4, /*replicas=*/2);
  submission.spec.mutable_parallel()->set_replica_layout(v1::ParallelSpec::INTERLEAVED);
  Apply(submission);
  for (int rank = 0; rank < 4; ++rank) {
    v1::SyncProgress sync;
    sync.set_syncs(3);
    sync.set_rows(1 << rank);
    sync.set_bytes(100 << rank);
    sync.set_seconds(rank == 1 ? 9 : 1);
    sync.set_squared_drift(rank + 1);
    sync.set_squared_average(40);
    ReportSyncs(rank + 1, sync);
  }
  const v1::JobSync sync = Job("j").sync();
  CHECK(sync.syncs() == 3);
  CHECK(sync.rows() == 1 + 4);
  CHECK(sync.bytes() == 100 + 400);
  CHECK(sync.seconds() == 9);
  CHECK(sync.drift() == 0.25);
}

JobSubmitted WithGibibytes(const std::string& job_id, int worker_count, int64_t gibibytes) {
  JobSubmitted submission = SampleSubmission(job_id, worker_count);
  v1::EmbeddingSpec& table = *submission.spec.mutable_features(0)->mutable_embedding();
  table.set_dtype(v1::EmbeddingSpec::FP32);
  table.set_rows(gibibytes << 25);
  return submission;
}

TEST_CASE_METHOD(Cluster, "a job that its workers' shared memory cannot hold never starts") {
  ShareMemory(8);
  JoinWorkers(2);
  Apply(WithGibibytes("large", 2, 10));
  CHECK(Job("large").state() == v1::Job::FAILED);
  CHECK_THAT(Job("large").error(), StartsWith("table \"item\" needs 10.0 GiB"));
  CHECK_THAT(Job("large").error(), ContainsSubstring("the memory on a, which has 8.0 GiB free"));
  CHECK(orders.at(1).action() == v1::WorkerOrders::IDLE);
  Apply(WithGibibytes("smaller", 2, 7));
  CHECK(Job("smaller").state() == v1::Job::RUNNING);
}

TEST_CASE_METHOD(Cluster, "a job waits for memory that another job holds") {
  ShareMemory(15);
  JoinWorkers(2);
  Apply(WithGibibytes("first", 1, 10));
  ShareMemory(5);
  Pass(1s);
  Apply(WithGibibytes("hopeless", 1, 20));
  Apply(WithGibibytes("second", 1, 10));
  Pass(3s);
  CHECK(Job("hopeless").state() == v1::Job::FAILED);
  CHECK_THAT(Job("second").waiting_for(), StartsWith("memory"));

  Report(1, Status::FINISHED, 1);
  ShareMemory(15);
  Heartbeat(1);
  CHECK(Job("second").state() == v1::Job::RUNNING);
}

}  // namespace
}  // namespace tessera
