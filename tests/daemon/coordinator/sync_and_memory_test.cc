// Sync schedules, and the memory that jobs need.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "daemon/coordinator/planning.h"
#include "tests/daemon/coordinator/test_cluster.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Status = v1::AttemptStatus;
using Reason = Refusal::Reason;
using namespace std::chrono_literals;

struct SyncingCluster : TestCluster {
  void ReportSyncs(WorkerId worker, const v1::SyncProgress& sync) {
    v1::WorkerStatus status = StatusOf(worker, Status::RUNNING, 0);
    *status.mutable_attempt()->mutable_progress()->mutable_sync() = sync;
    Apply(WorkerReported{worker, status});
  }

  void Adopt(WorkerId worker, int64_t since_batch) {
    v1::SyncProgress adopted;
    *adopted.mutable_schedule() = orders.at(worker).sync_schedule();
    adopted.set_schedule_since_batch(since_batch);
    ReportSyncs(worker, adopted);
  }
};

TEST_CASE_METHOD(SyncingCluster,
                 "a sync schedule stands in the orders, and rises with each change") {
  Submit(SampleSubmission("j", 2, SampleSpec(/*replicas=*/2)));
  SetSyncInterval("j", 5);
  CHECK(Job("j").sync().interval_batches() == 5);
  JoinWorkers(2);
  CHECK(orders.at(2).sync_schedule().revision() == 1);
  CHECK(orders.at(2).sync_schedule().interval_batches() == 5);

  SetSyncInterval("j", 0);
  SetSyncInterval("j", 0);
  CHECK(Job("j").sync().requested().revision() == 2);
  CHECK(Job("j").sync().interval_batches() == 5);
  CHECK(orders.at(1).sync_schedule().revision() == 1);
  Adopt(1, 0);
  CHECK(orders.at(1).sync_schedule().revision() == 2);

  Adopt(1, 17);
  CHECK(Job("j").sync().revision() == 2);
  CHECK(Job("j").sync().interval_batches() == 0);
  CHECK(Job("j").sync().schedule_since_batch() == 17);
}

TEST_CASE_METHOD(SyncingCluster, "adopted schedules reach later generations, through a crash") {
  v1::JobSpec spec = SampleSpec(/*replicas=*/2);
  spec.mutable_restart()->set_max_restarts(9);
  JoinWorkers(2);
  Submit(SampleSubmission("j", 2, spec));
  const auto restart = [&] {
    Report(1, Status::PEER_FAILED, 0);
    Report(2, Status::PEER_FAILED, 0);
    Pass(1ms);
    std::vector<int64_t> batches;
    for (const v1::SyncChange& change : orders.at(2).assignment().sync_changes())
      batches.push_back(change.since_batch());
    return batches;
  };
  for (const int batch : {10, 20}) {
    SetSyncInterval("j", batch);
    Adopt(1, batch);
  }
  CrashCoordinator();
  JoinWorkers(2);
  CHECK(restart() == std::vector<int64_t>{10, 20});
  SetSyncInterval("j", 3);
  Adopt(2, 15);
  CHECK(restart() == std::vector<int64_t>{10, 15});
}

TEST_CASE_METHOD(SyncingCluster, "a sync request does nothing with one replica, or is refused") {
  JoinWorkers(1);
  Submit(SampleSubmission("j", 1));
  const int64_t revision = orders.at(1).revision();
  SetSyncInterval("j", 4);
  CHECK(orders.at(1).revision() == revision);
  CHECK(Job("j").sync().interval_batches() == 0);
  CHECK(RefusalOf([&] { SetSyncInterval("j", -1); }) == Reason::kInvalidRequest);
  CHECK(RefusalOf([&] { SetSyncInterval("other", 1); }) == Reason::kJobNotFound);
  Report(1, Status::FINISHED, 1);
  CHECK(RefusalOf([&] { SetSyncInterval("j", 1); }) == Reason::kJobEnded);
}

TEST_CASE_METHOD(SyncingCluster, "the ranks' syncs are combined") {
  JoinWorkers(4);
  v1::JobSpec spec = SampleSpec(/*replicas=*/2);
  spec.mutable_parallel()->set_replica_layout(v1::ParallelSpec::INTERLEAVED);
  Submit(SampleSubmission("j", 4, spec));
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

v1::JobSpec SpecOfGibibytes(int64_t gibibytes, int replicas = 1) {
  v1::JobSpec spec = SampleSpec(replicas);
  v1::EmbeddingSpec& table = *spec.mutable_features(0)->mutable_embedding();
  table.set_dtype(v1::EmbeddingSpec::FP32);
  table.set_rows(gibibytes << 25);
  return spec;
}

JobSubmitted WithGibibytes(const std::string& job_id, int worker_count, int64_t gibibytes) {
  return SampleSubmission(job_id, worker_count, SpecOfGibibytes(gibibytes));
}

TEST_CASE_METHOD(SyncingCluster, "a longer sync interval is checked against the job's memory") {
  ShareMemory(15);
  JoinWorkers(2);
  v1::JobSpec spec = SpecOfGibibytes(6, /*replicas=*/2);
  spec.mutable_train()->set_batch_size(4096);
  spec.mutable_train()->set_max_steps(10'000'000);
  Submit(SampleSubmission("j", 2, spec));
  REQUIRE(Job("j").state() == v1::Job::RUNNING);
  CrashCoordinator();
  CHECK(WhyIntervalDoesNotFit(machine().job("j").bulk, {}, 2).empty());
  CHECK_THAT(WhyIntervalDoesNotFit(machine().job("j").bulk, {}, 1'000'000),
             ContainsSubstring("the memory on a"));
}

TEST_CASE_METHOD(SyncingCluster, "a job that its workers' shared memory cannot hold never starts") {
  ShareMemory(8);
  JoinWorkers(2);
  Submit(WithGibibytes("large", 2, 10));
  CHECK(Job("large").state() == v1::Job::FAILED);
  CHECK_THAT(Job("large").error(), StartsWith("table \"item\" needs 10.0 GiB"));
  CHECK_THAT(Job("large").error(), ContainsSubstring("the memory on a, which has 8.0 GiB free"));
  CHECK(orders.at(1).action() == v1::WorkerOrders::IDLE);
  Submit(WithGibibytes("smaller", 2, 7));
  CHECK(Job("smaller").state() == v1::Job::RUNNING);
}

TEST_CASE_METHOD(SyncingCluster, "a job waits for memory that another job holds") {
  ShareMemory(15);
  JoinWorkers(2);
  Submit(WithGibibytes("first", 1, 10));
  ShareMemory(5);
  Pass(1s);
  Submit(WithGibibytes("hopeless", 1, 20));
  Submit(WithGibibytes("second", 1, 10));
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
