// What a job learns and how it is judged: splits, heads, sequences, keyed tables and early
// stopping.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <utility>
#include <vector>

#include "daemon/spec/input_paths.h"
#include "daemon/spec/normalize.h"
#include "daemon/spec/source_map.h"
#include "proto/job_schema.h"
#include "proto/resumption.h"
#include "tests/daemon/spec/small_job.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

// Each has changes to SmallJob, and the start of the verdict.
using Cases = std::vector<std::pair<Strings, std::string>>;

constexpr char kAnyColumns[] = "data.columns=null";
constexpr char kTwoHeads[] =
    "model.graph={blocks: [{name: b, inputs: [dense, sparse], mlp: {widths: 4}}], heads: "
    "[{input: b}, {input: b, name: stars, label: w, loss: squared_error, weight: 0.5}]}";
constexpr char kTowers[] =
    "model.two_tower={query: {inputs: [dense, C1], widths: 4}, item: "
    "{inputs: C2}}";

void CheckVerdicts(const Cases& cases, const Strings& first = {}) {
  for (const auto& [changes, verdict] : cases) {
    CAPTURE(changes);
    Strings all = first;
    all.insert(all.end(), changes.begin(), changes.end());
    const v1::JobSpec job = SmallJob(all);
    CHECK_THAT(Verdict(NormalizeJob, job), StartsWith(verdict));
    if (verdict != "accepted") continue;
    const v1::JobSpec normalized = NormalizeJob(job);
    CHECK(ToText(NormalizeJob(normalized)) == ToText(normalized));
  }
}

TEST_CASE("a split has one rule, and text has usable marks") {
  CheckVerdicts({
      {{"data.split.fraction=0.1", "train.eval_every_steps=2"}, "accepted"},
      {{"data.split={fraction: 0.5, column: C1}"}, "accepted"},
      {{"data.split={column: w, values: [a, 7]}"}, "accepted"},
      {{"data.split={column: w, at_least: 0}"}, "accepted"},
      {{"data.split.fraction=0.1", "data.eval=/e"}, "data.split: it excludes data.eval"},
      {{"data.split.column=w"}, "data.split: it has no rule"},
      {{"data.split={column: w, at_least: 3, fraction: 0.1}"}, "data.split: it has more than one"},
      {{"data.split.fraction=10"}, "data.split.fraction: 10 is out of range"},
      {{"data.split.values=a"}, "data.split.column: it is missing"},
      {{"data.split={column: v, values: a}"}, "data.split.column: \"v\" is not in data.columns"},
      {{"data.split={column: day, values: a}", "data.train=/partitioned"}, "accepted"},
      {{"data.group=v"}, "data.group: \"v\" is not in data.columns"},
      {{"data.text={delimiter: ';', decimal: ',', skip_lines: 0, na_ids: text}"}, "accepted"},
      {{"data.text.delimiter=;;"}, "data.text.delimiter: \";;\" cannot part"},
      {{"data.text.delimiter=t"}, "data.text.delimiter: \"t\" cannot part"},
      {{"data.text.decimal=comma"}, "data.text.decimal: \"comma\" is no decimal mark"},
      {{"data.text.skip_lines=-1"}, "data.text.skip_lines: -1 is out of range"},
  });
  for (const char* tab : {"data.text.delimiter=tab", R"(data.text.delimiter=\t)"}) {
    CHECK(NormalizeJob(SmallJob({tab})).data().text().delimiter() == "\t");
  }
}

TEST_CASE("heads get their defaults from the data") {
  const std::vector<HeadSchema> only = SchemaOf(NormalizeJob(SmallJob())).heads;
  REQUIRE(only.size() == 1);
  CHECK(only[0].name.empty());
  CHECK(only[0].label == "y");

  const std::vector<HeadSchema> heads =
      SchemaOf(NormalizeJob(SmallJob({kTwoHeads, "data.label_threshold=4"}))).heads;
  REQUIRE(heads.size() == 2);
  CHECK(heads[0].name == "y");
  CHECK(heads[0].threshold == 4);
  CHECK(heads[0].loss == v1::HeadSpec::LOGISTIC);
  CHECK(heads[0].weight == 1);
  CHECK(heads[1].label == "w");
  CHECK_FALSE(heads[1].threshold);
  CHECK(heads[1].loss == v1::HeadSpec::SQUARED_ERROR);
  CHECK(heads[1].weight == 0.5);
}

TEST_CASE("heads that cannot be learned are refused") {
  CheckVerdicts(
      {
          {{"data.label_threshold=4"}, "accepted"},
          {{"data.label=null", "model.graph.heads[0].label=y"}, "accepted"},
          {{"data.label=null"}, "model.graph.heads[0].label: it is missing"},
          {{"model.graph.heads[1].label=v"}, "model.graph.heads[1].label: \"v\" is not in data."},
          {{"model.graph.heads[1].label=I2"}, "features[0].columns: \"I2\" is the label"},
          {{kAnyColumns, "features[0].columns=W"}, "features[0].columns: \"W\" is the label"},
          {{"model.graph.heads[1].name=y"}, "model.graph.heads[1].name: two heads are named"},
          {{"model.graph.heads[1].weight=-1"}, "model.graph.heads[1].weight: -1 is out of range"},
          {{"model.graph.heads[0].weight=0", "model.graph.heads[1].weight=0"},
           "model.graph.heads: every head has weight 0"},
          {{"data.label_threshold=4", "model.graph.heads[0].label=y"}, "data.label_threshold: it"},
          {{kTowers, "data.label=null"}, "accepted"},
      },
      {kTwoHeads});
}

TEST_CASE("a sequence has a greatest length, and no weights") {
  const Strings sequence = {
      "features[2]={columns: w, transforms: [{truncate: {max_length: 9}}, hash], embedding: "
      "{rows: 10, dim: 4, pooling: none, table: C1}}",
      "model.graph={blocks: [{name: p, inputs: w, pool: {}}, {name: b, inputs: [p, dense, sparse], "
      "concat: {}}], heads: {input: b}}"};
  CheckVerdicts(
      {
          {{}, "accepted"},
          {{"features[2].transforms=hash"}, "features[2].embedding.pooling: a sequence needs"},
          {{"features[2].transforms[0].truncate.max_length=5000"}, "features[2].transforms: every"},
          {{"features[2].weights=I1"}, "features[2].weights: weights count in a sum"},
          {{"features[2].transforms[2].position_weights.max_length=9"},
           "features[2].transforms: weights count in a sum"},
      },
      sequence);
  v1::JobSpec job = SmallJob(sequence);
  job.mutable_features(2)->add_transforms()->mutable_truncate()->set_max_length(20);
  std::vector<int> lengths;
  for (const SparseFeatureSchema& feature : SchemaOf(NormalizeJob(job)).sparse) {
    lengths.push_back(feature.max_length);
  }
  CHECK(lengths == std::vector{0, 9, 0});
}

TEST_CASE("features that share a table agree on its keys and its optimizer") {
  CheckVerdicts(
      {
          {{"features[1].embedding.keyed=true", "features[2].embedding.keyed.admit_after=1"},
           "accepted"},
          {{"features[2].embedding.keyed=false"}, "accepted"},
          {{"features[2].embedding.keyed={}"}, "features[2].embedding.keyed: table \"C1\" has"},
          {{"features[1].embedding.keyed.admit_after=-1"}, "features[1].embedding.keyed.admit_aft"},
          {{"features[1].embedding.keyed.max_waiting=9"},
           "features[1].embedding.keyed.max_waiting"},
          {{"features[1].embedding.keyed=on", "features[1].embedding.out_of_range=wrap"},
           "features[1].embedding.out_of_range: a keyed table takes any id"},
          {{"features[1].embedding.optimizer=adam", "features[2].embedding.optimizer.adam.lr=0.01"},
           "accepted"},
          {{"features[1].embedding.optimizer=adam"}, "features[2].embedding.optimizer: table"},
          {{"features[1].embedding.optimizer={}"}, "features[1].embedding.optimizer: it is empty"},
          {{"features[1].embedding.optimizer.sgd.lr=-1"}, "features[1].embedding.optimizer.sgd.lr"},
      },
      {"features[2]={columns: w, embedding: {rows: 10, dim: 4, table: C1}}"});
  // Blank, it could mean either.
  CHECK_THROWS_AS(SmallJob({"features[1].embedding={rows: 1, dim: 4, keyed: }"}), JobFileError);
}

TEST_CASE("a table has its own keys and optimizer, or else the job's optimizer") {
  const JobSchema schema = SchemaOf(NormalizeJob(
      SmallJob({"features[2]={columns: w, transforms: {fill_missing: {value: nobody}}, embedding: "
                "{rows: 10, dim: 4, keyed: true, optimizer: sgd}}"})));
  CHECK_FALSE(schema.tables[0].keyed);
  CHECK(schema.tables[0].optimizer.has_rowwise_adagrad());
  REQUIRE(schema.tables[2].keyed);
  CHECK(schema.tables[2].keyed->admit_after() == 1);
  CHECK(schema.tables[2].keyed->evict());
  CHECK(schema.tables[2].optimizer.has_sgd());
}

TEST_CASE("early stopping watches a metric that the job has") {
  const Strings stopping = {"data.eval=/e", "train.eval_every_steps=2", "train.early_stopping=yes"};
  const std::string metric = "train.early_stopping.metric";
  CheckVerdicts(
      {
          {{metric + "=auc"}, "accepted"},
          {{metric + "=AUC"}, metric + R"(: this job has no metric "AUC". Did you mean "auc"?)"},
          {{metric + "=calibration"}, metric + ": neither more nor less"},
          {{metric + "=ndcg@10"}, metric + ": this job has no metric"},
          {{metric + "=ndcg@10", "data.group=C1"}, "accepted"},
          {{metric + "=stars/rmse", kTwoHeads}, "accepted"},
          {{metric + "=auc", kTwoHeads},
           metric + R"(: this job has no metric "auc". Did you mean)"},
          {{"train.early_stopping.patience=-1"}, "train.early_stopping.patience: -1 is out"},
          {{"train.early_stopping.min_gain=-1"}, "train.early_stopping.min_gain: -1 is out"},
          {{"train.eval_every_steps=0"}, "train.early_stopping: the job evaluates only at its end"},
          {{"train.eval_every_steps=0", "data.eval=null"},
           "train.early_stopping: there is no data"},
          {{"train.top_k=5"}, "train.top_k: nothing says among which samples"},
          {{"train.top_k=[5, 0]", "data.group=C1"}, "train.top_k[1]: it is missing or 0"},
      },
      stopping);

  Strings towers = stopping;
  towers.insert(towers.end(), {kTowers, "train.top_k=[20, 5, 20]"});
  const v1::TrainSpec train = NormalizeJob(SmallJob(towers)).train();
  CHECK(std::vector(train.top_k().begin(), train.top_k().end()) == std::vector{5, 20});
  CHECK(train.early_stopping().metric() == "ndcg@5");
  CHECK(train.early_stopping().patience() == 3);
  CHECK(train.early_stopping().export_best());
}

TEST_CASE("a literal name is no range") {
  const v1::JobSpec job =
      NormalizeJob(SmallJob({kAnyColumns, "features[0]={columns: [a1..a3, 9..1], literal: true}"}));
  CHECK(job.features(0).columns(0) == "a1..a3");
  CHECK(job.features(1).columns(0) == "9..1");
  CHECK(ToText(NormalizeJob(job)) == ToText(job));
}

TEST_CASE("an exported module is one of the job's inputs") {
  v1::JobSpec job = SmallJob({"model.exported.file=../m.pt2"});
  CHECK_THAT(Verdict(NormalizeJob, job), StartsWith("model.exported.file: \"../m.pt2\" is not an"));
  MakePathsAbsolute(job, "/jobs/a");
  const InputPath input = InputPathsOf(job).back();
  CHECK(input.kind == InputPath::Kind::kModule);
  CHECK(input.path == "/jobs/m.pt2");
}

TEST_CASE("a job resumes under other watching, but not with other rows, labels or tables") {
  const Strings base = {kTwoHeads, "data.split.fraction=0.1",
                        "features[1].embedding.optimizer=sgd"};
  const auto why_not = [&base](const Strings& changes) {
    Strings all = base;
    all.insert(all.end(), changes.begin(), changes.end());
    return WhyNotResumable(NormalizeJob(SmallJob(base)), NormalizeJob(SmallJob(all)), "/c");
  };
  CHECK(why_not({"data.group=C1", "train.top_k=3", "train.eval_every_steps=5", "data.text={}",
                 "train.early_stopping=true", "features[1].embedding.optimizer.sgd.lr=1"})
            .empty());
  const Cases cases = {
      {{"data.split.fraction=0.2"}, "data.split.fraction was 0.1 and is 0.2"},
      {{"data.text.decimal=,"}, R"(data.text.decimal was "" and is ",")"},
      {{"data.label_threshold=3"}, "data.label_threshold was absent and is 3"},
      {{"features[1].embedding.keyed=true"}, "feature \"C1\": embedding.keyed was absent"},
      {{"features[1].embedding.optimizer=adam"}, "was sgd and is adam"},
      {{"model.graph.heads[1].weight=2"}, "model.graph.heads[1].weight was 0.5 and is 2"},
  };
  for (const auto& [changes, difference] : cases) {
    CHECK_THAT(why_not(changes), ContainsSubstring(difference));
  }
}

}  // namespace
}  // namespace tessera
