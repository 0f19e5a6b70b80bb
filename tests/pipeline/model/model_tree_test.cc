// From jobs to trees, and back.

#include "pipeline/model/model_tree.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "daemon/spec/normalize.h"
#include "proto/job_spec.pb.h"
#include "proto/module_tree.pb.h"
#include "serializer/module_walk.h"
#include "tests/pipeline/model/bound_model.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using google::protobuf::util::MessageDifferencer;

constexpr const char* kDlrm = "model {dlrm {bottom: [5, 4] top: [3, 1]}}";
constexpr const char* kDcn = "model {dcn_v2 {bottom: [4] cross_layers: 2 rank: 3 top: [3, 1]}}";
constexpr const char* kDeepFm = "model {deepfm {hidden: 5 deep: 3}}";
constexpr const char* kTowers = R"(model {two_tower {
  query {inputs: ["dense", "pair", "t1..t2"] widths: [5, 8]}
  item {inputs: ["city", "size", "items"] widths: [8]} item_id: "items"}})";
constexpr const char* kGraph = R"(model {graph {
  blocks {name: "top" inputs: ["sum", "dots", "dense"] mlp {widths: [3]}}
  blocks {name: "dots" inputs: "sparse" dot_interaction {}}
  blocks {name: "sum" inputs: ["t1", "city"] add {}}
  heads {input: "top"} heads {input: "dots" label: "z" loss: SQUARED_ERROR weight: 0.5}}})";

// It has every kind of transform.
constexpr const char* kInputs = R"(
  postproc {name: "pair" inputs: ["user", "shop"] transform {cross {}}}
  postproc {name: "cut" inputs: ["tags", "more"] outputs: ["t1", "t2"] separator: "|"
            transform {truncate {max_length: 3 keep: LAST}}}
  features {columns: "price" transforms {fill_missing {value: "1"}} transforms {log1p {}}
            transforms {clamp {max: 9}} transforms {standardize {mean: 0.1 std: 3}}}
  features {columns: "pair" embedding {rows: 1099511627776 dim: 4 dtype: BF16}}
  features {columns: "t1" transforms {hash {}} transforms {position_weights {max_length: 3}}
            transforms {top_k {k: 2}} embedding {rows: 50 dim: 4 table: "tags"}}
  features {columns: "city" transforms {vocabulary {file: "/cities.txt"}}
            embedding {rows: 9 dim: 4 pooling: MEAN out_of_range: DROP}}
  features {columns: "price"}
  features {columns: "t2" transforms {hash {}} transforms {time_decay {ages: "age" half_life: 7}}
            embedding {rows: 50 dim: 4 table: "tags"}}
  features {columns: "size" transforms {bucketize {boundaries: [1, 2.5]}}
            embedding {rows: 3 dim: 4 dtype: FP16}}
  features {columns: "items" separator: "," weights: "counts" embedding {rows: 8 dim: 4}})";

v1::JobSpec JobOf(const std::string& model, const std::string& inputs = kInputs) {
  v1::JobSpec job;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(
      model + inputs + R"( data {train: "/data" label: "y"} train {batch_size: 8})", &job));
  return NormalizeJob(job);
}

v1::StoredModule& FirstOfType(v1::ModuleTree& tree, const std::string& type) {
  const auto found = std::ranges::find(*tree.mutable_modules(), type, &v1::StoredModule::type);
  REQUIRE(found != tree.mutable_modules()->end());
  return *found;
}

TEST_CASE("a round trip gives the same tree, the same inputs and the same outputs") {
  const v1::JobSpec job = JobOf(GENERATE(kDlrm, kDcn, kDeepFm, kTowers, kGraph));
  const auto tree = ModelTreeOf(job);
  const v1::ModuleTree stored = SerializeModel(*tree);
  const auto rebuilt = RebuildModel(stored);
  CHECK(MessageDifferencer::Equals(SerializeModel(*rebuilt), stored));

  v1::JobSpec inputs;
  *inputs.mutable_features() = job.features();
  *inputs.mutable_postproc() = job.postproc();
  CHECK(rebuilt->Inputs().DebugString() == inputs.DebugString());
  CHECK(BoundModel(*rebuilt->architecture()).Run(1) == BoundModel(*tree->architecture()).Run(1));

  std::set<int> kinds;
  for (const v1::FeatureSpec& feature : job.features()) {
    for (const v1::Transform& transform : feature.transforms()) {
      kinds.insert(transform.kind_case());
    }
  }
  for (const v1::PostprocSpec& module : job.postproc()) {
    kinds.insert(module.transform().kind_case());
  }
  CHECK(std::ssize(kinds) == v1::Transform::descriptor()->field_count());
}

TEST_CASE("the keys are TorchRec's, and the collection hides its tables") {
  const auto tree = ModelTreeOf(JobOf(kDcn));
  std::vector<std::string> keys;
  for (const KeyedTensor& keyed : TensorsOf(*tree)) {
    keys.push_back(keyed.tensor.name);
  }
  const std::string sparse = "sparse_arch.embedding_bag_collection.";
  CHECK(keys == std::vector<std::string>{
                    sparse + "embedding_bags.pair.weight", sparse + "embedding_bags.tags.weight",
                    sparse + "embedding_bags.city.weight", sparse + "embedding_bags.size.weight",
                    sparse + "embedding_bags.items.weight",
                    sparse + "_feature_processors.t1.position_weight",
                    sparse + "_feature_processors.t2.log_rate",
                    "dense_arch.model._mlp.0._linear.weight",
                    "dense_arch.model._mlp.0._linear.bias", "inter_arch.crossnet.V_kernels.0",
                    "inter_arch.crossnet.W_kernels.0", "inter_arch.crossnet.bias.0",
                    "inter_arch.crossnet.V_kernels.1", "inter_arch.crossnet.W_kernels.1",
                    "inter_arch.crossnet.bias.1", "over_arch.model.0._mlp.0._linear.weight",
                    "over_arch.model.0._mlp.0._linear.bias", "over_arch.model.1.weight",
                    "over_arch.model.1.bias"});
  for (const WalkStep& step : WalkModules(*tree, ModelRegistry())) {
    CHECK((step.action == WalkStep::Action::kHidden) ==
          (step.path.find(".embedding_bags") != std::string::npos));
  }
}

TEST_CASE("a keyed table stays keyed, but its optimizer is no part of the tree") {
  const v1::JobSpec job = JobOf("model {dlrm {top: [3, 1]}}", R"(features {columns: "a" embedding {
      rows: 5 dim: 4 keyed {admit_after: 3 evict: false} optimizer {sgd {}}}})");
  const auto rebuilt = RebuildModel(SerializeModel(*ModelTreeOf(job)));
  const v1::EmbeddingSpec embedding = rebuilt->Inputs().features(0).embedding();
  CHECK(embedding.keyed().admit_after() == 3);
  CHECK((embedding.keyed().has_evict() && !embedding.keyed().evict()));
  CHECK(!embedding.has_optimizer());
  CHECK(rebuilt->architecture()->dense_features() == 0);
}

TEST_CASE("sharding is no part of the tree") {
  v1::JobSpec job = JobOf(kDlrm);
  const v1::ModuleTree before = SerializeModel(*ModelTreeOf(job));
  job.mutable_features(1)->mutable_embedding()->set_sharding(v1::EmbeddingSpec::ROW_WISE);
  CHECK(MessageDifferencer::Equals(SerializeModel(*ModelTreeOf(job)), before));
}

TEST_CASE("labels follow the features into another order") {
  const std::string model = GENERATE(kDlrm, kDcn);
  const auto labelled = [&](const std::string& dense, const std::string& sparse) {
    return ModelTreeOf(JobOf(model, "features {columns: " + dense + "} features {columns: " +
                                        sparse + " embedding {rows: 5 dim: 4}}"))
        ->LabelledParameters();
  };
  const auto before = labelled(R"(["x", "x", "z"])", R"(["a", "b"])");
  const auto after = labelled(R"(["z", "x", "x"])", R"(["b", "a"])");
  CHECK(before[0].axes ==
        std::vector<ColumnLabels>{{}, {{"dense \"x\""}, {"dense \"x\" #2"}, {"dense \"z\""}}});

  const ColumnLabel dense = {"dense vector", 4};
  const std::string a = R"(sparse "a" of "a")";
  const std::string b = R"(sparse "b" of "b")";
  const auto top =
      std::ranges::find(after, "over_arch.model.0._mlp.0._linear.weight", &LabelledParameter::name);
  CHECK(top->axes[1] ==
        (model == kDcn
             ? ColumnLabels{dense, {b, 4}, {a, 4}}
             : ColumnLabels{
                   dense, {"dense vector x " + b}, {"dense vector x " + a}, {a + " x " + b}}));

  int labelled_axes = 0;
  for (size_t index = 0; index < after.size(); ++index) {
    for (size_t axis = 0; axis < after[index].shape.size(); ++axis) {
      const ColumnLabels& labels = after[index].axes[axis];
      CHECK(std::ranges::is_permutation(labels, before[index].axes[axis]));
      if (labels.empty()) continue;
      ++labelled_axes;
      int64_t width = 0;
      for (const ColumnLabel& label : labels) {
        width += label.width;
      }
      CHECK(width == after[index].shape[axis]);
    }
  }
  CHECK(labelled_axes == (model == kDcn ? 8 : 2));
}

TEST_CASE("a stored model whose parts do not fit is refused, with the place") {
  const auto error_with = [](const std::string& type, const std::string& key, auto value) {
    v1::ModuleTree stored = SerializeModel(*ModelTreeOf(JobOf(kDlrm)));
    auto& setting = (*FirstOfType(stored, type).mutable_config()->mutable_fields())[key];
    if constexpr (std::is_arithmetic_v<decltype(value)>) {
      setting.set_number_value(value);
    } else {
      setting.set_string_value(value);
    }
    try {
      RebuildModel(stored);
    } catch (const ModuleError& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  CHECK_THAT(error_with("Linear", "out_features", 6),
             ContainsSubstring("module \"model.dense_arch.model._mlp\": its layer 1 takes 5"));
  CHECK_THAT(error_with("Linear", "in_features", 3), ContainsSubstring("has 2 dense features"));
  CHECK_THAT(error_with("InteractionArch", "num_sparse_features", 2),
             ContainsSubstring("module \"model\": the number of sparse features is 6"));
  CHECK_THAT(error_with("SparseFeature", "table", "other"), ContainsSubstring("table \"pair\""));
  CHECK_THAT(error_with("SparseFeature", "pooling", "max"),
             ContainsSubstring("\"max\" is unknown"));
  CHECK_THAT(error_with("Standardize", "std", 0),
             ContainsSubstring("module \"features.0.3\": its std is not above 0"));
  CHECK_THAT(error_with("DenseFeature", "column", "pair"), ContainsSubstring("features[0]"));
}

void Spoil(v1::ModuleTree& tree, std::mt19937& random) {
  const auto any = [&]() -> v1::StoredModule& {
    return *tree.mutable_modules(random() % tree.modules_size());
  };
  v1::StoredModule& module = any();
  auto& settings = *module.mutable_config()->mutable_fields();
  const unsigned fault = random() % 6;
  if (fault == 0) module.set_type(any().type());
  if (fault == 1) module.set_name(any().name());
  if (fault == 2) module.set_children(module.children() + random() % 3 - 1);
  if (fault == 3 && module.children() == 0) {
    module.clear_type();
    module.clear_config();
    module.set_same_as(random() % tree.modules_size());
  }
  if (fault < 4 || settings.empty()) return;
  std::set<std::string> keys;  // A Protobuf map's order differs from run to run.
  for (const auto& [key, value] : settings) {
    keys.insert(key);
  }
  const std::string key = *std::next(keys.begin(), random() % keys.size());
  if (fault == 4) settings.erase(key);
  if (fault == 5) settings[key].set_number_value(static_cast<int>(random() % 8) - 1);
}

TEST_CASE("a tree with random faults is either refused, or runs") {
  const v1::ModuleTree whole =
      SerializeModel(*ModelTreeOf(JobOf(GENERATE(kDlrm, kDcn, kDeepFm, kTowers, kGraph))));
  int refused = 0;
  for (int seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    v1::ModuleTree stored = whole;
    Spoil(stored, random);
    try {
      const auto tree = RebuildModel(stored);
      REQUIRE(std::isfinite(BoundModel(*tree->architecture()).Run(seed).logits.front()));
    } catch (const ModuleError&) {
      ++refused;
    }
  }
  CHECK(refused > 200);
}

}  // namespace
}  // namespace tessera
