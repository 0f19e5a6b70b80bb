// Graphs and towers as a job describes them. Their numbers are held against PyTorch's end to end.

#include <google/protobuf/text_format.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/spec/normalize.h"
#include "daemon/spec/spec_error.h"
#include "pipeline/model/item_keys.h"
#include "pipeline/model/model_tree.h"
#include "proto/job_spec.pb.h"
#include "proto/module_tree.pb.h"
#include "tests/pipeline/model/bound_model.h"

namespace tessera {
namespace {

using Catch::Matchers::StartsWith;

constexpr const char* kFeatures = R"(
  features {columns: ["x1..x2"]}
  features {columns: ["user", "item"] embedding {rows: 9 dim: 4}}
  features {columns: "kind" embedding {rows: 9 dim: 2}})";
constexpr const char* kSequences = R"(
  features {columns: "seen" transforms {truncate {max_length: 3}}
            embedding {rows: 9 dim: 4 table: "item" pooling: NONE}}
  features {columns: "tags" transforms {truncate {max_length: 3}}
            embedding {rows: 9 dim: 2 pooling: NONE}})";

// It has every kind of block.
constexpr const char* kEveryBlock = R"(graph {
  blocks {name: "joined" inputs: ["seen", "tags"] concat {}}
  blocks {name: "mixed" inputs: "joined" self_attention {heads: 2 positions: true}}
  blocks {name: "moved" inputs: "mixed" linear {width: 6}}
  blocks {name: "sum" inputs: ["moved", "joined"] add {}}
  blocks {name: "interest" inputs: ["item", "kind", "sum"] target_attention {widths: 3}}
  blocks {name: "latest" inputs: "sum" pool {mode: LAST}}
  blocks {name: "dots" inputs: ["user", "item"] dot_interaction {}}
  blocks {name: "pairs" inputs: ["latest", "interest"] factorization_machine {}}
  blocks {name: "crossed" inputs: ["dense", "dots", "pairs"] cross_network {rank: 2}}
  blocks {name: "normal" inputs: ["crossed", "dots"] layer_norm {}}
  blocks {name: "thin" inputs: "normal" dropout {rate: 0.3}}
  blocks {name: "experts" inputs: "thin" mixture_of_experts {experts: 2 widths: 4}}
  blocks {name: "deep" inputs: ["thin", "sparse"] mlp {widths: [5, 4]}}
  blocks {name: "gated" inputs: ["dense", "experts", "deep"] gate {}}
  heads {input: "gated"} heads {input: "thin" label: "z" loss: SQUARED_ERROR}})";

v1::JobSpec JobOf(const std::string& model, const std::string& features) {
  v1::JobSpec job;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(
      "model {" + model + "}" + features +
          R"( data {train: "/d" label: "y"} train {batch_size: 8})",
      &job));
  return NormalizeJob(job);
}

std::shared_ptr<const ModelTree> EveryBlock() {
  return ModelTreeOf(JobOf(kEveryBlock, std::string(kFeatures) + kSequences));
}

std::string RefusalOf(const std::string& model, const std::string& features) {
  try {
    JobOf(model, features);
  } catch (const SpecError& error) {
    return error.field() + ": " + error.what();
  }
  return "nothing";
}

TEST_CASE("a graph of every block survives a round trip") {
  const v1::JobSpec job = JobOf(kEveryBlock, std::string(kFeatures) + kSequences);
  std::set<int> kinds;
  for (const v1::BlockSpec& block : job.model().graph().blocks()) {
    kinds.insert(block.kind_case());
  }
  CHECK(std::ssize(kinds) == v1::BlockSpec::descriptor()->FindOneofByName("kind")->field_count());

  const auto tree = ModelTreeOf(job);
  const auto rebuilt = RebuildModel(SerializeModel(*tree));
  CHECK(rebuilt->Inputs().features(5).DebugString() == job.features(5).DebugString());
  CHECK(rebuilt->architecture()->heads()[1].name == "z");
  CHECK(BoundModel(*rebuilt->architecture()).Run(1) == BoundModel(*tree->architecture()).Run(1));
}

TEST_CASE("a graph's pass does not depend on the one before, and an empty one gives zeros") {
  const auto tree = EveryBlock();
  const BindOptions options = {GENERATE(Dtype::kFp32, Dtype::kBf16)};
  BoundModel model(*tree->architecture(), options);
  model.Run(/*seed=*/2);
  CHECK(model.Run(1, /*rows=*/3) == BoundModel(*tree->architecture(), options).Run(1, 3));

  const PassResult empty = model.Run(1, /*rows=*/0);
  CHECK(empty.loss == 0);
  for (const auto& [name, gradient] : empty.gradients) {
    CAPTURE(name);
    CHECK(std::ranges::count(gradient, 0.0F) == std::ssize(gradient));
  }
}

TEST_CASE("in bf16 a graph's loss is near that in fp32") {
  const auto tree = EveryBlock();
  const float exact = BoundModel(*tree->architecture()).Run(1).loss;
  const float rounded = BoundModel(*tree->architecture(), {Dtype::kBf16}).Run(1).loss;
  CHECK(rounded != exact);
  CHECK_THAT(rounded, Catch::Matchers::WithinRel(exact, 0x1p-6F));
}

TEST_CASE("a graph's labels cover their axes, and none repeats") {
  int labelled = 0;
  for (const LabelledParameter& parameter : EveryBlock()->LabelledParameters()) {
    for (size_t axis = 0; axis < parameter.shape.size(); ++axis) {
      if (parameter.axes[axis].empty()) continue;
      CAPTURE(parameter.name, axis);
      ++labelled;
      std::set<std::string> labels;
      int64_t width = 0;
      for (const ColumnLabel& run : parameter.axes[axis]) {
        CHECK(labels.insert(run.label).second);
        width += run.width;
      }
      CHECK(width == parameter.shape[axis]);
    }
  }
  CHECK(labelled >= 10);
}

TEST_CASE("a graph that cannot run is refused with the block's name and field") {
  const auto with = [](const std::string& blocks) {
    return "graph {" + blocks + R"( heads {input: "a"}})";
  };
  const std::string inputs = R"(model.graph.blocks[0].inputs: block "a": )";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"(blocks {name: "a" inputs: "usr" concat {}})",
       inputs + R"(no feature or block is named "usr". Did you mean "user"?)"},
      {R"(blocks {name: "a" inputs: "b" concat {}} blocks {name: "b" inputs: "a" concat {}})",
       inputs + "it depends on itself: a reads b reads a."},
      {R"(blocks {name: "a" inputs: ["user", "sparse"] concat {}})",
       inputs + R"(it reads "user" twice.)"},
      {R"(blocks {name: "a" inputs: "sparse" factorization_machine {}})",
       inputs + R"("user" is a vector of 4, but "kind" is a vector of 2,)"},
      {R"(blocks {name: "a" inputs: "user" dot_interaction {}})", inputs + "it has one input"},
      {R"(blocks {name: "a" inputs: ["user", "seen"] mlp {widths: 2}})",
       inputs + R"("user" is a vector of 4, but "seen" is a sequence of 3 x 4, so they cannot)"},
      {R"(blocks {name: "a" inputs: ["user", "dense"] add {}})",
       inputs + R"("user" is a vector of 4, but "dense" is a vector of 2, and a sum)"},
      {R"(blocks {name: "a" inputs: "user" pool {}})",
       inputs + R"("user" is a vector of 4, but it takes sequences.)"},
      {R"(blocks {name: "a" inputs: "seen" target_attention {}})",
       inputs + "it takes a target and a sequence, but is given no vector."},
      {R"(blocks {name: "a" inputs: ["kind", "seen"] target_attention {}})", inputs},
      {R"(blocks {name: "a" inputs: "seen" self_attention {heads: 3}})", inputs},
      {R"(blocks {name: "a" inputs: "user" dropout {rate: 1}})", inputs},
      {R"(blocks {name: "a" inputs: "user" mlp {widths: [1048576, 1048576]}})",
       inputs + "a layer from 1048576 to 1048576 values has more than 2^31 weights."},
      {R"(blocks {name: "a" inputs: "user" mlp {widths: [4, 0]}})",
       R"(model.graph.blocks[0].mlp.widths[1]: block "a": )"},
      {R"(blocks {name: "a" inputs: "user"})",
       R"(model.graph.blocks[0]: block "a": it has no kind)"},
      {R"(blocks {name: "a.b" inputs: "user" concat {}})", "model.graph.blocks[0].name: \"a.b\""},
      {R"(blocks {name: "item" inputs: "user" concat {}})",
       R"(model.graph.blocks[0].name: block "item": a feature)"},
      {R"(blocks {name: "a" inputs: "seen" concat {}})",
       R"(model.graph.heads[0].input: head "y": "a" is a sequence of 3 x 4, but it takes vectors.)"},
      {R"(blocks {name: "a" inputs: "user" concat {}} blocks {name: "b" inputs: "a" concat {}})",
       R"(model.graph.blocks[1].name: block "b": no block or head reads it.)"},
      {R"(blocks {name: "a" inputs: ["dense", "sparse"] concat {}})",
       R"(model.graph: nothing reads the feature "seen".)"},
  };
  for (const auto& [blocks, refusal] : cases) {
    CHECK_THAT(RefusalOf(with(blocks), std::string(kFeatures) + kSequences), StartsWith(refusal));
  }
}

TEST_CASE("presets that do not fit the features are refused") {
  const std::string query = R"(two_tower {query {inputs: ["user", "dense"] widths: 6} )";
  CHECK_THAT(RefusalOf(query + R"(item {inputs: ["item", "kind"] widths: 5}})", kFeatures),
             StartsWith("model.two_tower.item.widths: the query tower gives a vector of 6, but"));
  CHECK_THAT(RefusalOf(query + R"(item {inputs: ["item", "kind"]} item_id: "user"})", kFeatures),
             StartsWith(R"(model.two_tower.item_id: the item's id: "user" is no input)"));
  CHECK_THAT(RefusalOf(query + R"(item {inputs: "item" widths: 6}})", kFeatures),
             StartsWith(R"(model.two_tower: nothing reads the feature "kind".)"));
  CHECK_THAT(RefusalOf(query + "}", kFeatures),
             StartsWith("model.two_tower.item.inputs: it is missing."));
  CHECK_THAT(RefusalOf("deepfm {}", kFeatures), StartsWith("features[2].embedding.dim: it is 2"));
  CHECK_THAT(RefusalOf("deepfm {}", kSequences),
             StartsWith("features[0].embedding.pooling: it makes a sequence"));
}

TEST_CASE("an item's key follows its own features, also where a column has several") {
  const v1::JobSpec job = JobOf(
      R"(two_tower {query {inputs: ["a@dense", "b@b"] widths: 5} item {inputs: ["a@a", "b@dense"]}})",
      R"(features {columns: ["a", "b"]} features {columns: ["a", "b"] embedding {rows: 9 dim: 4}})");
  const FeatureIndices features = ModelTreeOf(job)->architecture()->item_features();
  CHECK(features.dense == std::vector{1});
  CHECK(features.sparse == std::vector{0});

  const Jagged own = Jagged::FromOffsets({0, 2, 4, 6, 7}, {1, 2, 1, 2, 1, 2, 1});
  const Jagged other = Jagged::FromOffsets({0, 1, 2, 3, 4}, {5, 6, 5, 5});
  Batch batch;
  batch.size = 4;
  batch.dense = {1, 0, 2, -0.0F, 1, 3, 1, 0};
  batch.sparse = KeyedJagged({"a", "b"}, {own, other});
  std::vector<int64_t> keys(4);
  FillItemKeys(features, batch, keys.data());
  CHECK(keys[0] == keys[1]);
  CHECK(std::set(keys.begin(), keys.end()).size() == 3);
}

}  // namespace
}  // namespace tessera
