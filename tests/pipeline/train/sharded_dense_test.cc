// Sharded dense layers against replicated ones, through the real stages.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <cmath>
#include <optional>

#include "tests/pipeline/ranks.h"
#include "tests/pipeline/train/lazy_device.h"
#include "tests/pipeline/train/small_job.h"

namespace tessera {
namespace {

constexpr PipelineConfig kStashing = {
    .kind = PipelineKind::kSemiSync, .start_batch = 3, .stashes_gradients = true};

std::vector<SmallJobResult> Train(const SmallJob& job, int ranks, int lazy_roles = 0) {
  std::vector<SmallJobResult> results(ranks);
  RunRanks(ranks, [&](const RendezvousOptions& options) {
    Backend backend(options, ConfigOf(job, options),
                    std::make_unique<LazyDevice>(LazyDevice::Options{.lazy_roles = lazy_roles}));
    results[options.rank] = TrainSmallJob(job, backend, backend.groups());
  });
  return results;
}

bool AreWithin(const std::vector<float>& found, const std::vector<float>& expected, float bound) {
  return std::ranges::equal(found, expected, [bound](float left, float right) {
    return std::abs(left - right) <= bound;
  });
}

void RequireTheReplicatedResult(SmallJob job, int ranks) {
  CAPTURE(ranks, job.dense_unit_size);
  const std::vector<SmallJobResult> sharded = Train(job, ranks);
  job.dense_unit_size = 0;
  const SmallJobResult replicated = Train(job, ranks).front();
  // Two terms have one sum, but more are added in another order.
  const float bound = ranks <= 2 ? 0 : 0x1p-20F;
  for (const SmallJobResult& rank : sharded) {
    REQUIRE(AreWithin(rank.losses, replicated.losses, bound));
  }
  for (const auto& [name, whole] : replicated.dense) {
    CAPTURE(name);
    const bool stays_replicated = name.ends_with("position_weight");
    std::vector<float> joined;
    for (const SmallJobResult& rank : sharded) {
      if (stays_replicated) joined.clear();
      joined.insert(joined.end(), rank.dense.at(name).begin(), rank.dense.at(name).end());
    }
    REQUIRE(AreWithin(joined, whole, bound));
  }
}

TEST_CASE("sharded dense layers train the same model, with ranks whose batch is empty") {
  const int ranks = GENERATE(1, 2, 3, 4);
  const bool has_cross = ranks % 2 == 1;
  RequireTheReplicatedResult({.steps = 7,
                              .score_every = 5,
                              .cross_layers = has_cross ? 2 : 0,
                              .optimizer = ranks <= 2 ? OptimizerKind::kAdam : OptimizerKind::kSgd,
                              .dense_unit_size = has_cross ? 1 : 250},
                             ranks);
}

TEST_CASE("so they do under bf16") {
  RequireTheReplicatedResult({.steps = 7,
                              .cross_layers = 2,
                              .operand_dtype = Dtype::kBf16,
                              .dense_unit_size = GENERATE(1, 100'000)},
                             2);
}

TEST_CASE("so they do with replicas, stashed gradients and trained id weights") {
  const int ranks = GENERATE(2, 4);
  RequireTheReplicatedResult({.steps = 7,
                              .score_every = 4,
                              .pipeline = kStashing,
                              .replicas = 2,
                              .sync_interval = 3,
                              .has_learned_weights = true,
                              .optimizer = ranks == 2 ? OptimizerKind::kAdam : OptimizerKind::kSgd,
                              .dense_unit_size = 100},
                             ranks);
}

TEST_CASE("neither late streams nor scoring changes a bit of sharded layers") {
  SmallJob job = {
      .steps = 6, .pipeline = kStashing, .has_learned_weights = true, .dense_unit_size = 100};
  static const std::vector<SmallJobResult> kExpected = Train(job, 3);
  job.score_every = 4;
  CHECK(Train(job, 3, GENERATE(0b00100, 0b11011)) == kExpected);
}

}  // namespace
}  // namespace tessera
