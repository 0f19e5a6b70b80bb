#include "daemon/spec/normalize.h"

#include <google/protobuf/unknown_field_set.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "daemon/spec/names.h"
#include "daemon/spec/override.h"
#include "proto/job_schema.h"
#include "tests/daemon/spec/scratch_folder.h"
#include "tests/daemon/spec/small_job.h"

namespace tessera {
namespace {

using Catch::Matchers::StartsWith;

TEST_CASE("a normalized job has one column in each feature, and every default") {
  const std::string embedding =
      "rows: 10 dim: 4 pooling: SUM sharding: AUTO dtype: FP32 "
      "out_of_range: ERROR";
  const v1::JobSpec expected = FromText(R"(
      name: "job"
      data { train: "/data/train.tsv" columns: ["y", "I1", "I2", "C1", "C2", "w"] label: "y"
             shuffle: true }
      features { columns: "I1" transforms { standardize { mean: 2 std: 1 } } }
      features { columns: "I2" transforms { standardize { mean: 2 std: 1 } } }
      features { columns: "C1" transforms { hash {} } embedding { table: "C1" )" +
                                        embedding + R"(}}
      features { columns: "C2" transforms { hash {} } embedding { table: "C2" )" +
                                        embedding + R"(}}
      model { dlrm { bottom: [8, 4] top: [8, 1] } }
      optimizer { sparse { rowwise_adagrad { lr: 0.01 eps: 1e-8 } }
                  dense { adam { lr: 0.001 eps: 1e-8 beta1: 0.9 beta2: 0.999 } } }
      train { batch_size: 16 epochs: 1 dense_precision: FP32 }
      parallel { pipeline: SPARSE_DIST timeout_seconds: 300 replicas: 1 replica_layout: CONTIGUOUS
                 sync_interval_batches: 1 pipeline_postproc: true dense: REPLICATED }
      checkpoint { enabled: true every_seconds: 600 keep: 2 max_increments: 4 }
      restart { max_restarts: 5 backoff_seconds: 1 max_backoff_seconds: 60 }
      export { enabled: true table_dtype: AS_TRAINED })");
  CHECK(ToText(NormalizeJob(SmallJob())) == ToText(expected));
}

TEST_CASE("defaults depend on their place, and yield to an explicit zero or false") {
  const v1::JobSpec job =
      NormalizeJob(SmallJob({"optimizer={sparse: {adam: {beta1: 0}}, dense: {adagrad: {lr: 0}}}",
                             "train.max_steps=7", "data.shuffle=false", "export.enabled=false"}));
  CHECK(job.optimizer().sparse().adam().lr() == 0.01);
  CHECK(job.optimizer().sparse().adam().beta1() == 0);
  CHECK(job.optimizer().dense().adagrad().lr() == 0);
  CHECK(job.optimizer().dense().adagrad().eps() == 1e-10);
  CHECK(job.train().epochs() == 0);
  CHECK_FALSE(job.data().shuffle());
  CHECK_FALSE(job.export_().enabled());
}

TEST_CASE("some defaults come only with the setting that uses them") {
  const v1::JobSpec job =
      NormalizeJob(SmallJob({"init.checkpoint=/old", "parallel.dense=sharded"}));
  CHECK(job.init().optimizer() == v1::InitSpec::KEEP);
  CHECK(job.init().resized_tables() == v1::InitSpec::ERROR);
  CHECK(job.parallel().dense_unit_size() == 1048576);
}

TEST_CASE("checkpoints and restarts keep an explicit zero") {
  const v1::JobSpec job = NormalizeJob(
      SmallJob({"checkpoint={every_seconds: 0, max_increments: 0, snapshot_bytes: 0, enabled: no}",
                "restart={max_restarts: 0, backoff_seconds: 0}"}));
  CHECK(job.checkpoint().every_seconds() == 0);
  CHECK(job.checkpoint().max_increments() == 0);
  CHECK(job.checkpoint().has_snapshot_bytes());
  CHECK_FALSE(job.checkpoint().enabled());
  CHECK(job.restart().max_restarts() == 0);
  CHECK(job.restart().backoff_seconds() == 0);
}

TEST_CASE("one backoff's default yields to the other") {
  const auto restart = [](const char* change) {
    return NormalizeJob(SmallJob({change})).restart();
  };
  CHECK(restart("restart.backoff_seconds=100").max_backoff_seconds() == 100);
  CHECK(restart("restart.max_backoff_seconds=0.25").backoff_seconds() == 0.25);
}

TEST_CASE("moment scaling defaults to the replicas, and a scale turns it on") {
  const auto adagrad = [](const std::string& settings) {
    const Strings changes = {"parallel.replicas=4", "optimizer.sparse.rowwise_adagrad=" + settings};
    return NormalizeJob(SmallJob(changes)).optimizer().sparse().rowwise_adagrad();
  };
  CHECK_FALSE(adagrad("{}").moment_scaling());
  CHECK(adagrad("{moment_scaling: true}").moment_scale() == 4);
  CHECK(adagrad("{moment_scaling: true, moment_scale: 1.5}").moment_scale() == 1.5);
}

TEST_CASE("ranges") {
  CHECK(ExpandRange("C9..C11", "") == Strings{"C9", "C10", "C11"});
  CHECK(ExpandRange("f_08..f_10", "") == Strings{"f_08", "f_09", "f_10"});
  CHECK(ExpandRange("0..1", "") == Strings{"0", "1"});
  CHECK(ExpandRange("a1..a1", "") == Strings{"a1"});
  CHECK(ExpandRange("price..usd", "") == Strings{"price..usd"});
  for (const char* broken : {"C3..C1", "C1..D3", "C1..3", "C1..C03", "C1..C999999999999", ""}) {
    CHECK_THROWS_AS(ExpandRange(broken, ""), SpecError);
  }
}

TEST_CASE("a job that the trainer could not run is refused by field") {
  constexpr char kDcn[] = "model.dcn_v2={bottom: [4], cross_layers: 1, rank: 2, top: [8, 1]}";
  constexpr char kThird[] = "features[2]={columns: w, embedding: {rows: 10, dim: 4, table: C1}}";
  struct Case {
    Strings changes;
    std::string refusal;
  };
  const std::vector<Case> cases = {
      {{kDcn}, "accepted"},
      {{kThird, "features[2].embedding.pooling=mean"}, "accepted"},
      {{"data.train=null"}, "data.train: it is missing"},
      {{"data.eval=[/a, b]"}, "data.eval[1]: \"b\" is not an absolute path"},
      {{"init.checkpoint=c"}, "init.checkpoint: \"c\" is not an absolute path"},
      {{"init={weights: /w, checkpoint: /c}"}, "init.checkpoint: it excludes init.weights"},
      {{"init.optimizer=reset"}, "init.optimizer: only a warm start"},
      {{"init={weights: /w, resized_tables: keep_rows}"}, "init.resized_tables: only a warm start"},
      {{"parallel.dense_unit_size=9"}, "parallel.dense_unit_size: only sharded"},
      {{"parallel={dense: sharded, dense_unit_size: -1}"}, "parallel.dense_unit_size: -1 is out"},
      {{"checkpoint.every_steps=-1"}, "checkpoint.every_steps: -1 is out of range"},
      {{"checkpoint.every_seconds=-1"}, "checkpoint.every_seconds: -1 is out of range"},
      {{"checkpoint.keep=-1"}, "checkpoint.keep: -1 is out of range"},
      {{"checkpoint.max_increments=1001"}, "checkpoint.max_increments: 1001 is out of range"},
      {{"checkpoint.snapshot_bytes=-1"}, "checkpoint.snapshot_bytes: -1 is out of range"},
      {{"restart.max_restarts=-1"}, "restart.max_restarts: -1 is out of range"},
      {{"restart.backoff_seconds=-1"}, "restart.backoff_seconds: -1 is out of range"},
      {{"restart={backoff_seconds: 2, max_backoff_seconds: 1}"},
       "restart.max_backoff_seconds: 1 is below"},
      {{"init.weights=w"}, "init.weights: \"w\" is not an absolute path"},
      {{"data.label=null"}, "data.label: it is missing"},
      {{"data.label=Y"},
       R"(data.label: "Y" is not in data.columns. Add it there, or did you mean "y")"},
      {{"data.weight=z"}, "data.weight: \"z\" is not in data.columns"},
      {{"data.columns[4]=C2"}, "data.columns: \"C2\" is listed twice"},
      {{"data.max_bad_rows=-1"}, "data.max_bad_rows: -1 is out of range"},
      {{"features=[{columns: I1}]"}, "features: there is no sparse feature"},
      {{"features[0]={columns: I1, embedding: {rows: 2, dim: 4}}"}, "accepted"},
      {{"features[0].columns=null"}, "features[0].columns: it is missing"},
      {{"features[0].columns=y"}, "features[0].columns: \"y\" is the label"},
      {{"features[0].transforms=hash"}, "features[0].transforms[0].hash: it applies to ids"},
      {{"features[0].separator=|"}, "features[0].separator: it applies to ids"},
      {{"features[0].weights=w"}, "features[0].weights: it applies to ids"},
      {{"features[0].transforms=[{}]"}, "features[0].transforms[0]: the transform is empty"},
      {{"features[0].transforms[0].standardize.std=0"},
       "features[0].transforms[0].standardize.std"},
      {{"features[1].columns=C1..C3"}, "features[1].columns: \"C3\" is not in data.columns"},
      {{"features[1].columns=[C1, C1]"}, "features[1].columns: column \"C1\" already looks up"},
      {{"features[1].transforms=log1p"}, "features[1].transforms[0]: a feature with an embedding"},
      {{"features[1].transforms=[hash, hash]"}, "features[1].transforms[1]: the ids are already"},
      {{"features[1].weights=v"}, "features[1].weights: \"v\" is not in data.columns"},
      {{"features[1].weights=w", "features[1].embedding.pooling=mean"}, "features[1].weights: a "},
      {{"features[1].embedding.rows=0"}, "features[1].embedding.rows: it is missing or 0"},
      {{"features[1].embedding.rows=9e18"}, "features[1].embedding.rows: 9000000000000000000 is"},
      {{"features[1].embedding={rows: 1e12, dim: 65536}"},
       "features[1].embedding.rows: the tables"},
      {{"features[1].embedding.dim=-4"}, "features[1].embedding.dim: -4 is out of range"},
      {{kThird, "features[2].embedding.rows=11"}, "features[2].embedding.rows: table \"C1\" has"},
      {{kThird, "features[2].embedding.dim=8"}, "features[2].embedding.dim: table \"C1\" has"},
      {{kThird, "features[2].embedding.dtype=fp16"}, "features[2].embedding.dtype: table"},
      {{kThird, "features[2].embedding.sharding=grid"}, "features[2].embedding.sharding: table"},
      {{kThird, "features[2].embedding={rows: 3, dim: 8}"}, "features[2].embedding.dim: it is 8"},
      {{"data.columns=null", "features[0].columns=[a1..a15000, b1..b15000]"},
       "features[0].columns: there are more than"},
      {{"model=null"}, "model: it is missing"},
      {{"model.dlrm.bottom=null"}, "model.dlrm.bottom: it is missing"},
      {{"model.dlrm.bottom=[4, 8]"}, "model.dlrm.bottom: the last width is 8"},
      {{"model.dlrm.bottom=[0, 4]"}, "model.dlrm.bottom[0]: it is missing or 0"},
      {{"model.dlrm.top=1"}, "model.dlrm.top: it needs at least two layers"},
      {{"model.dlrm.top=[8, 2]"}, "model.dlrm.top: the last width is 2"},
      {{"model.dlrm.top=[1e6, 1e6, 1]"}, "model.dlrm.top[1]: a layer from"},
      {{kDcn, "model.dcn_v2.bottom=[8]"}, "model.dcn_v2.bottom: the last width is 8"},
      {{kDcn, "model.dcn_v2.cross_layers=0"}, "model.dcn_v2.cross_layers: it is missing or 0"},
      {{kDcn, "model.dcn_v2.rank=0"}, "model.dcn_v2.rank: it is missing or 0"},
      {{kDcn, "model.dcn_v2.top=1"}, "model.dcn_v2.top: it needs at least two layers"},
      {{"optimizer.dense=rowwise_adagrad"}, "optimizer.dense.rowwise_adagrad: it is for embedding"},
      {{"optimizer.sparse.sgd.lr=-1"}, "optimizer.sparse.sgd.lr: -1 is out of range"},
      {{"optimizer.sparse.sgd.lr=1e39"}, "optimizer.sparse.sgd.lr: 1e+39 is out of range"},
      {{"optimizer.sparse.adagrad.eps=0"}, "optimizer.sparse.adagrad.eps: 0 is out of range"},
      {{"optimizer.dense.adam.beta2=1"}, "optimizer.dense.adam.beta2: 1 is out of range"},
      {{"train=null"}, "train.batch_size: it is missing or 0"},
      {{"train.epochs=-1"}, "train.epochs: -1 is out of range"},
      {{"train.max_steps=-1"}, "train.max_steps: -1 is out of range"},
      {{"train.eval_every_steps=5"}, "train.eval_every_steps: there is no data to evaluate on"},
      {{"parallel.timeout_seconds=-1"}, "parallel.timeout_seconds: -1 is out of range"},
      {{"train.trace_steps=100001"}, "train.trace_steps: 100001 is out of range"},
      {{"parallel.replicas=-1"}, "parallel.replicas: -1 is out of range"},
      {{"parallel.sync_interval_batches=-1"}, "parallel.sync_interval_batches: -1 is out of"},
      {{"parallel={pipeline: semi_sync, start_batch: 2, stash_gradients: true}"}, "accepted"},
      {{"parallel={pipeline: semi_sync, start_batch: -1}"}, "parallel.start_batch: -1 is out of"},
      {{"parallel.start_batch=2"}, "parallel.start_batch: only semi_sync"},
      {{"parallel.stash_gradients=true"}, "parallel.stash_gradients: only semi_sync"},
      {{"optimizer.sparse.adagrad.moment_scale=2"},
       "optimizer.sparse.adagrad.moment_scale: it has"},
      {{"optimizer.sparse.adagrad={moment_scaling: true, moment_scale: 0}"},
       "optimizer.sparse.adagrad.moment_scale: the"},
      {{"optimizer.dense.adagrad.moment_scale=2"}, "optimizer.dense.adagrad.moment_scale: dense"},
      {{"optimizer.dense.adagrad.moment_scaling=on"}, "optimizer.dense.adagrad.moment_scaling: "},
      {{"name=" + std::string(256, 'n')}, "name: it is 256 bytes long"},
  };
  for (const auto& [changes, refusal] : cases) {
    CAPTURE(changes);
    CHECK_THAT(Verdict(NormalizeJob, SmallJob(changes)), StartsWith(refusal));
  }
}

TEST_CASE("what only a gRPC client can send is refused too") {
  v1::JobSpec job = SmallJob();
  std::string refusal;
  SECTION("an unknown enum number") {
    job.mutable_features(1)->mutable_embedding()->set_sharding(v1::EmbeddingSpec::Sharding{99});
    refusal = "features[1].embedding.sharding: 99 is not a value";
  }
  SECTION("a field of a newer version") {
    job.train().GetReflection()->MutableUnknownFields(job.mutable_train())->AddVarint(77, 1);
    refusal = "train: field number 77";
  }
  SECTION("NaN") {
    job.mutable_parallel()->set_timeout_seconds(std::numeric_limits<double>::quiet_NaN());
    refusal = "parallel.timeout_seconds: nan is not finite";
  }
  SECTION("a NUL in a path") {
    job.mutable_data()->add_train(std::string("/a\0b", 4));
    refusal = "data.train[1]: the text holds a NUL";
  }
  CHECK_THAT(Verdict(NormalizeJob, job), StartsWith(refusal));
}

TEST_CASE("normalizing twice changes nothing more") {
  const Strings changes = {
      "features[1].embedding.table=shared",
      "features[1].embedding.sharding=row_wise",
      "features[1].embedding.pooling=mean",
      "features[1].weights=w",
      "features[1].columns=[C2, C1..C1]",
      "features[0].transforms[1]=log1p",
      "features[2]={columns: C1, embedding: {rows: 10, dim: 4, table: shared}}",
      "optimizer.sparse=adam",
      "optimizer.dense=sgd",
      "optimizer.dense=adagrad",
      "train.max_steps=9",
      "train.epochs=2",
      "data.columns=null",
      "init.checkpoint=/old",
      "parallel.dense=sharded",
      "restart.max_backoff_seconds=0.5",
  };
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 300; ++trial) {
    Strings chosen;
    for (const std::string& change : changes) {
      if (random() % 3 == 0) chosen.push_back(change);
    }
    CAPTURE(chosen);
    const v1::JobSpec job = SmallJob(chosen);
    if (Verdict(NormalizeJob, job) != "accepted") continue;
    ++accepted;
    const v1::JobSpec once = NormalizeJob(job);
    REQUIRE(ToText(NormalizeJob(once)) == ToText(once));
  }
  CHECK(accepted > 150);
}

TEST_CASE("inputs must exist") {
  const ScratchFolder folder;
  const std::string root = folder.path();
  folder.Write("day[1]/part-0.tsv", "");
  const auto verdict = [&](const std::string& change) {
    return Verdict(CheckInputsExist, SmallJob({"data.train=" + root, change}));
  };
  CHECK(verdict("data.eval=" + root + "/day[1]/part-0.tsv") == "accepted");
  CHECK(verdict("data.eval=" + root + "/day*/part-?.tsv") == "accepted");
  CHECK(verdict("init.weights=" + root + "/day[1]/part-0.tsv") == "accepted");
  CHECK_THAT(verdict("data.eval=" + root + "/*.csv"), StartsWith("data.eval[0]: nothing matches"));
  CHECK_THAT(verdict("data.train[1]=" + root + "/x"), StartsWith("data.train[1]: nothing matches"));
  CHECK_THAT(verdict("features[1].transforms[0].vocabulary.file=" + root + "/x"),
             StartsWith("features[1].transforms[0].vocabulary.file: nothing matches"));
  CHECK(verdict("init.checkpoint=" + root) == "accepted");
  CHECK_THAT(verdict("init.checkpoint=" + root + "/x"),
             StartsWith("init.checkpoint: nothing matches"));
  CHECK_THAT(verdict("init.checkpoint=" + root + "/day[1]/part-0.tsv"),
             Catch::Matchers::ContainsSubstring("is not a folder"));
  CHECK_THAT(verdict("init.weights=" + root + "/x"), StartsWith("init.weights: nothing matches"));
  CHECK_THAT(verdict("init.weights=" + root),
             StartsWith("init.weights: \"" + root + "\" is not a"));
}

}  // namespace
}  // namespace tessera
