#include "pipeline/model/parameter_layout.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

#include "pipeline/model/dlrm.h"
#include "tests/pipeline/model/bound_model.h"
#include "tests/pipeline/ranks.h"

namespace tessera {
namespace {

std::shared_ptr<const Architecture> ModelOf(const DlrmShape& shape) {
  return NewDlrm(NewPooledEmbeddings({{"t", 10, shape.bottom.back(), Dtype::kFp32, {"a"}}},
                                     {{"a", std::make_shared<PositionWeightedModule>(5)}}),
                 shape);
}

TEST_CASE("one map leads from a name to its unit, its index there, its offset and its shape") {
  // The layers have 40, 44, 56, 270 and 31 parameters.
  const auto model = ModelOf({3, {10, 4}, {30, 1}, /*cross_layers=*/1, /*cross_rank=*/3});
  const ParameterLayout layout(*model, {.ranks = 3, .unit_size = 100});
  const auto entry = [&](const std::string& name) {
    const Parameter* found = layout.Find(name);
    REQUIRE(found != nullptr);
    return std::tuple(found->unit, found->index, static_cast<int>(found->offset), found->shape);
  };
  using Entry = decltype(entry(""));
  CHECK(entry("dense_arch.model._mlp.0._linear.weight") == Entry{0, 0, 0, {10, 3}});
  CHECK(entry("dense_arch.model._mlp.1._linear.bias") == Entry{0, 3, 96, {4}});
  CHECK(entry("inter_arch.crossnet.W_kernels.0") == Entry{1, 1, 32, {8, 3}});
  CHECK(entry("over_arch.model.0._mlp.0._linear.bias") == Entry{2, 1, 240, {30}});
  CHECK(entry("over_arch.model.1.weight") == Entry{3, 0, 0, {1, 30}});
  CHECK(entry("sparse_arch.embedding_bag_collection._feature_processors.a.position_weight") ==
        Entry{4, 0, 0, {5}});
  CHECK(!layout.units()[4].is_sharded);
  CHECK(layout.Find("sparse_arch.embedding_bag_collection.embedding_bags.t.weight") == nullptr);
  CHECK(!ParameterLayout(*model, {.ranks = 1, .unit_size = 100}).is_sharded());
}

TEST_CASE("the ranks hold each element once, and no padding") {
  const int ranks = GENERATE(2, 3, 7, 64);
  const ParameterLayout layout(*ModelOf({13, {50, 8}, {33, 7, 1}, 2, 5}),
                               {ranks, GENERATE(1, 900)});
  std::vector<std::set<int64_t>> taken(ranks);
  for (const Parameter& parameter : layout.list()) {
    int64_t covered = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto [begin, end] = layout.RangeOf(parameter, rank);
      REQUIRE(begin == (layout.units()[parameter.unit].is_sharded ? covered : 0));
      covered = end;
      const size_t before = taken[rank].size();
      for (int64_t index = 0; index < end - begin; ++index) {
        taken[rank].insert(layout.PlaceOf(parameter, rank) + index);
      }
      REQUIRE(taken[rank].size() == before + (end - begin));
      REQUIRE(layout.PlaceOf(parameter, rank) + (end - begin) <= layout.held_size());
    }
    REQUIRE(covered == parameter.size());
  }
}

TEST_CASE("the bytes that a rank allocates fall as ranks are added") {
  const Dtype operand_dtype = GENERATE(Dtype::kFp32, Dtype::kBf16);
  constexpr int64_t kLayers = 24;
  constexpr int64_t kLayerSize = 129 * 128;
  DlrmShape shape = {.dense_features = 128, .bottom = std::vector<int64_t>(kLayers, 128)};
  shape.top = {4, 1};
  const auto model = ModelOf(shape);

  int64_t fewer_ranks_bytes = std::numeric_limits<int64_t>::max();
  for (int ranks = 1; ranks <= 4; ++ranks) {
    std::vector<int64_t> bytes(ranks);
    RunRanks(ranks, [&](const RendezvousOptions& options) {
      Rendezvous rendezvous(options);
      const auto group = rendezvous.NewGroup();
      BoundModel bound(*model, {operand_dtype, group.get(), kLayerSize});
      bound.Run(/*seed=*/1);
      bytes[options.rank] = bound.device().allocated_bytes();
      rendezvous.Leave();
    });
    const int64_t most = std::ranges::max(bytes);
    CAPTURE(ranks, most);
    CHECK(most < fewer_ranks_bytes);
    fewer_ranks_bytes = most;
    // Weights, gradients and Adam's two arrays. All else, the window too, is under 8 layers' worth.
    const int64_t share = 4 * sizeof(float) * kLayers * kLayerSize / ranks;
    CHECK(most > share);
    if (ranks > 1) CHECK(most < share + 8 * kLayerSize * 4);
  }
}

}  // namespace
}  // namespace tessera
