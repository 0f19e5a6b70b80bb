// The parts of checkpointing that need no ranks.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "daemon/spec/normalize.h"
#include "pipeline/train/checkpoint/carry_over.h"
#include "pipeline/train/checkpoint/checkpoint_timer.h"
#include "pipeline/train/sync_timeline.h"
#include "proto/resumption.h"
#include "tests/pipeline/train/checkpoint/tiny_job.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using std::chrono::seconds;

TEST_CASE("a checkpoint is due on request, after its period, and ever later after failures") {
  const CheckpointTimer::Time start;
  CheckpointTimer timer(600, start);
  CHECK_FALSE(timer.IsDue(0, start + seconds(599)));
  CHECK(timer.IsDue(0, start + seconds(600)));
  CHECK(timer.IsDue(1, start));

  timer.Begin(1);
  CHECK_FALSE(timer.IsDue(2, start + seconds(600)));
  for (const int wait : {1, 2, 4, 8, 16, 32, 60, 60}) {
    timer.End(/*is_committed=*/false, start);
    CHECK_FALSE(timer.IsDue(1, start + seconds(wait - 1)));
    CHECK(timer.IsDue(1, start + seconds(wait)));
    timer.Begin(1);
  }
  timer.End(/*is_committed=*/true, start);
  CHECK_FALSE(timer.IsDue(1, start + seconds(599)));
  CHECK(timer.IsDue(2, start));
  CHECK_FALSE(CheckpointTimer(0, start).IsDue(0, start + seconds(1'000'000)));
}

TEST_CASE("columns follow their features, and those of new features are zero") {
  const LabelledParameter saved = {"w", {2, 4}, {{}, {{"a", 2}, {"b", 1}, {"c", 1}}}};
  const LabelledParameter now = {"w", {2, 4}, {{}, {{"c", 1}, {"d", 1}, {"a", 2}}}};
  const CarryOver carry = CarryOver::Between(saved, now).value();
  std::vector<float> values(7);
  carry.Apply(std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8}, /*first=*/1, values);
  CHECK(values == std::vector<float>{0, 1, 2, 8, 0, 5, 6});
  CHECK(carry.carried() == 6);
  CHECK_FALSE(carry.is_identity());
  CHECK(CarryOver::Between(saved, saved).value().is_identity());
  CHECK_FALSE(CarryOver::Between(saved, {"w", {3, 4}, saved.axes}));
}

v1::SyncSchedule ScheduleOf(int64_t revision, int64_t interval) {
  v1::SyncSchedule schedule;
  schedule.set_revision(revision);
  schedule.set_interval_batches(interval);
  return schedule;
}

TEST_CASE("batches that are trained again follow the schedules that they had") {
  v1::Assignment assignment;
  assignment.mutable_spec()->mutable_parallel()->set_sync_interval_batches(4);
  v1::SyncChange& change = *assignment.add_sync_changes();
  *change.mutable_schedule() = ScheduleOf(1, 9);
  change.set_since_batch(57);
  const SyncTimeline timeline(assignment);
  CHECK(timeline.At(56, ScheduleOf(1, 9)).interval == 4);
  CHECK(timeline.At(57, ScheduleOf(1, 9)).interval == 9);
  CHECK(timeline.At(50, ScheduleOf(2, 3)).interval == 3);
}

TEST_CASE("a later job keeps a requested schedule, unless its file has a new one") {
  const auto resumed_with = [](int64_t interval) {
    v1::TrainingRecord record;
    record.set_job_id("earlier");
    record.mutable_spec()->mutable_parallel()->set_sync_interval_batches(4);
    *record.mutable_progress()->mutable_sync()->mutable_schedule() = ScheduleOf(7, 9);
    v1::Assignment assignment;
    assignment.mutable_spec()->mutable_parallel()->set_sync_interval_batches(interval);
    SyncTimeline timeline(assignment);
    timeline.Resume(record);
    CHECK(timeline.At(0, ScheduleOf(1, 2)).interval == 2);
    return timeline.At(0, {}).interval;
  };
  CHECK(resumed_with(4) == 9);
  CHECK(resumed_with(5) == 5);
}

std::string RefusalOf(const TinyJob& job) {
  return WhyNotResumable(NormalizeJob(TinyJob().spec), NormalizeJob(job.spec), "step-3");
}

TEST_CASE("a resume may change how a job runs, but not what it trains") {
  TinyJob job(R"pb(
    name: "again"
    optimizer { dense { adam { lr: 0.5 } } }
    parallel { replicas: 2 dense: SHARDED pipeline: BASE }
    checkpoint { keep: 9 }
  )pb");
  job.spec.mutable_train()->set_epochs(3);
  job.spec.mutable_features(1)->mutable_embedding()->set_sharding(v1::EmbeddingSpec::ROW_WISE);
  job.spec.mutable_data()->set_train(0, "/moved/tiny.csv");
  CHECK(RefusalOf(job).empty());

  job.spec.mutable_features(1)->mutable_embedding()->set_rows(3001);
  job.spec.mutable_features(2)->mutable_embedding()->set_dtype(v1::EmbeddingSpec::FP32);
  job.spec.mutable_model()->mutable_dlrm()->set_top(0, 8);
  job.spec.mutable_train()->set_batch_size(8);
  job.spec.mutable_optimizer()->mutable_sparse()->mutable_sgd();
  CHECK_THAT(RefusalOf(job),
             ContainsSubstring("the job cannot resume from step-3: "
                               "feature \"user\": embedding.rows was 3000 and is 3001; "
                               "feature \"item\": embedding.dtype was fp16 and is fp32; "
                               "model.dlrm.top was [7, 1] and is [8, 1]; "
                               "train.batch_size was 7 and is 8; "
                               "optimizer.sparse was rowwise_adagrad and is sgd."));
}

TEST_CASE("features that come, go or move are named") {
  TinyJob job;
  job.spec.mutable_features()->SwapElements(1, 2);
  CHECK_THAT(RefusalOf(job), ContainsSubstring("the features are in another order"));
  job.spec.mutable_features(0)->set_columns(0, "cost");
  CHECK_THAT(RefusalOf(job),
             ContainsSubstring("feature \"price\" is gone; feature \"cost\" is new"));
}

}  // namespace
}  // namespace tessera
