#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "tests/kernels/device_tile.h"

namespace tessera {
namespace {

// Initializes a tile that holds other values, checks all of it, and returns its weights.
std::vector<float> CheckInitialize(Trial& trial, const TileShape& shape, OptimizerKind optimizer,
                                   float bound) {
  CAPTURE(shape.rows, shape.width, shape.dtype, optimizer);
  DeviceTile tile(trial, shape, optimizer);
  TileContents old = tile.Read(trial);
  std::ranges::fill(old.gradient, 1);
  std::ranges::fill(old.marks, 1);
  tile.Write(old);
  trial.kernels().InitializeTile(tile.view(), bound, trial.stream());

  std::vector<reference::Bounded> expected;
  for (int64_t row = 0; row < shape.rows; ++row) {
    for (int64_t column = 0; column < shape.width; ++column) {
      const double weight = reference::InitialWeight(shape.table_key, shape.first_row + row,
                                                     shape.first_column + column, bound);
      expected.push_back({reference::Nearest(weight, shape.dtype)});
    }
  }
  const TileContents contents = tile.Read(trial);
  RequireWithin("weights", contents.weights, expected);
  for (const auto* zeros :
       {&contents.first_state, &contents.second_state, &contents.gradient, &contents.marks}) {
    RequireWithin("state or gradient", *zeros, std::vector<reference::Bounded>(zeros->size()));
  }
  return contents.weights;
}

TEST_CASE("InitializeTile draws exactly the documented weights", "[initialize]") {
  RunTrials(Scaled(40, 10), [](Trial& trial) {
    const TileShape shape{.rows = trial.OneOf({0, 1, 7, 33}),
                          .width = static_cast<int32_t>(trial.OneOf({1, 3, 16, 17, 128, 301})),
                          .dtype = static_cast<Dtype>(trial.Integer(0, 2)),
                          .replicated = trial.OneIn(2),
                          .first_row = trial.OneOf({0, 5, int64_t{3} << 32}),
                          .first_column = static_cast<int32_t>(trial.OneOf({0, 1, 64})),
                          .table_key = ~static_cast<uint64_t>(trial.Integer(0, 1 << 30))};
    // The smaller bound is among fp16's subnormals.
    const float bound = trial.OneIn(3) ? 3e-5F : 0.3F;
    CheckInitialize(trial, shape, static_cast<OptimizerKind>(trial.Integer(0, 6)), bound);
  });
}

TEST_CASE("Initial weights do not depend on the tiling", "[initialize]") {
  RunTrials(Scaled(6, 2), [](Trial& trial) {
    const TileShape table{
        .rows = 30, .width = 40, .dtype = static_cast<Dtype>(trial.Integer(0, 2)), .table_key = 9};
    TileShape part = table;
    part.first_row = trial.Integer(1, 20);
    part.rows = trial.Integer(1, 10);
    part.first_column = static_cast<int32_t>(trial.Integer(1, 20));
    part.width = static_cast<int32_t>(trial.Integer(1, 20));
    const std::vector<float> whole = CheckInitialize(trial, table, OptimizerKind::kSgd, 1);
    const std::vector<float> cut = CheckInitialize(trial, part, OptimizerKind::kAdam, 1);
    for (int64_t row = 0; row < part.rows; ++row) {
      const int64_t start = (part.first_row + row) * table.width + part.first_column;
      RequireWithin("row", std::span(cut).subspan(row * part.width, part.width),
                    Exactly(std::span(whole).subspan(start, part.width)));
    }
  });
}

TEST_CASE("A large tile's initial weights are uniform", "[initialize]") {
  RunTrials(1, [](Trial& trial) {
    const TileShape shape{.rows = Scaled(17'000, 200), .width = 128};
    const std::vector<float> weights =
        CheckInitialize(trial, shape, OptimizerKind::kRowwiseAdagrad, 1);
    constexpr int kBins = 16;
    std::vector<double> counts(kBins);
    for (const float weight : weights) {
      ++counts.at(static_cast<size_t>(std::floor((weight + 1.0) / 2 * kBins)));
    }
    const double expected = static_cast<double>(weights.size()) / kBins;
    for (const double count : counts) {
      REQUIRE(std::abs(count - expected) < 5 * std::sqrt(expected));
    }
  });
}

}  // namespace
}  // namespace tessera
