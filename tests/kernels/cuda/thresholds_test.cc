// Sizes on both sides of each place where the CUDA kernels change their path.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tests/kernels/tables.h"

namespace tessera {
namespace {

// Bags of up to three ids, in which row r occurs `counts[r]` times.
reference::Bags BagsWithCounts(Trial& trial, int32_t tile, const std::vector<int64_t>& counts) {
  reference::Bags bags{.tile = tile};
  for (int64_t row = 0; row < std::ssize(counts); ++row) {
    bags.ids.insert(bags.ids.end(), counts[row], row);
  }
  for (int64_t index = 0; index < std::ssize(bags.ids); ++index) {
    std::swap(bags.ids[index], bags.ids[trial.Integer(0, index)]);
    bags.weights.push_back(trial.Coarse());
  }
  while (bags.offsets.back() < std::ssize(bags.ids)) {
    bags.offsets.push_back(
        std::min<int64_t>(bags.offsets.back() + trial.Integer(0, 3), std::ssize(bags.ids)));
  }
  return bags;
}

TEST_CASE("Runs may start and end anywhere in the tree of partial sums", "[thresholds]") {
  // A row's first occurrence is added apart, so a run that starts one early fills whole nodes.
  const std::vector<std::vector<int64_t>> tiles = {
      {15},         {16},          {17},          {32},
      {15, 17, 1},  {15, 16, 17},  {16, 16, 16},  {1, 30, 1, 31, 33},
      {255, 257},   {256, 256},    {255, 256, 2}, {7, 777, 0, 240, 513},
      {4095, 4097}, {3, 8500, 300}};
  RunTrials(1, [&](Trial& trial) {
    std::vector<TileShape> shapes;
    shapes.reserve(tiles.size());
    for (const std::vector<int64_t>& counts : tiles) {
      shapes.push_back({.rows = std::ssize(counts), .width = shapes.size() % 2 == 0 ? 8 : 3});
    }
    Tables tables(trial, {}, shapes, Tables::Values::kCoarse);
    for (int32_t tile = 0; tile < tables.size(); ++tile) {
      tables.AddSegment(BagsWithCounts(trial, tile, tiles[tile]));
    }
    tables.CheckUpdate(1);
  });
}

TEST_CASE("Hot rows may be wider than a warp's packs", "[thresholds]") {
  RunTrials(2, [](Trial& trial) {
    Tables tables(trial, {.kind = OptimizerKind::kRowwiseAdagrad},
                  {{.rows = 3, .width = 33},
                   {.rows = 3, .width = 132, .dtype = Dtype::kBf16},
                   {.rows = 3, .width = 260, .replicated = true}},
                  Tables::Values::kCoarse);
    for (int32_t tile = 0; tile < tables.size(); ++tile) {
      tables.AddSegment(BagsWithCounts(trial, tile, {40, 530, 1}));
    }
    tables.CheckUpdate(1);
  });
}

TEST_CASE("Every size of pack and of row group is right", "[thresholds]") {
  for (const Dtype dtype : {Dtype::kFp32, Dtype::kFp16, Dtype::kBf16}) {
    CAPTURE(dtype);
    RunTrials(2, [&](Trial& trial) {
      std::vector<TileShape> shapes;
      for (const int32_t width : {2, 4, 5, 8, 9, 12, 16, 20, 24, 32, 36, 64, 68, 124, 128, 136}) {
        shapes.push_back({.rows = 9, .width = width, .dtype = dtype});
      }
      Tables tables(trial, {.kind = OptimizerKind::kRowwiseAdagrad}, shapes);
      for (int32_t tile = 0; tile < tables.size(); ++tile) {
        tables.AddBags(tile, {.bags = 5, .max_length = 6, .weighted = trial.OneIn(2)});
      }
      tables.CheckPool();
      tables.CheckUpdate(1);
    });
  }
}

TEST_CASE("A thread may pool any number of short bags", "[thresholds]") {
  RunTrials(1, [](Trial& trial) {
    Tables tables(trial, {}, {{.rows = 50, .width = 16}, {.rows = 50, .width = 7}});
    for (const int32_t tile : {0, 1}) {
      for (const int64_t length : {1, 2, 3, 4, 5, 7, 8, 9}) {
        tables.AddBags(tile, {.bags = 19, .min_length = length, .max_length = length});
        tables.AddBags(tile, {.bags = 75, .max_length = length, .weighted = true});
      }
      tables.AddSegment(
          {.tile = tile, .offsets = {0, 0, 0, 4, 4, 4, 5, 5}, .ids = {1, 2, 3, 4, 5}});
      tables.AddBags(tile, {.bags = 600, .min_length = 1, .max_length = 1});
    }
    tables.CheckPool();
  });
}

TEST_CASE("A group updates several rows of a large tile", "[thresholds]") {
  RunTrials(1, [](Trial& trial) {
    constexpr int64_t kRows = 4 * 4096 + 3;
    Tables tables(trial, {.kind = OptimizerKind::kRowwiseAdagrad}, {{.rows = kRows, .width = 2}});
    tables.AddSegment(BagsWithCounts(trial, 0, std::vector<int64_t>(kRows, 1)));
    tables.CheckUpdate(1);
  });
}

TEST_CASE("A lookup may have more tasks than one launch holds", "[thresholds]") {
  RunTrials(1, [](Trial& trial) {
    Tables tables(trial, {.kind = OptimizerKind::kAdagrad},
                  std::vector<TileShape>(450, {.rows = 2, .width = 4, .replicated = true}));
    for (int32_t tile = 0; tile < tables.size(); ++tile) {
      tables.AddBags(tile, {.bags = 1, .min_length = 1, .max_length = 2});
    }
    tables.CheckPool();
    tables.CheckUpdate(1);
  });
}

TEST_CASE("A lookup whose keys need more than 64 bits is refused", "[thresholds]") {
  RunTrials(1, [](Trial& trial) {
    const Segment segment = {.bags = 1, .id_count = int64_t{1} << 30};
    TileView tile = {.rows = int64_t{1} << 34, .width = 1};
    const Lookup lookup = {{.host = &tile, .size = 1}, {.host = &segment, .size = 1}};
    CHECK(trial.kernels().UpdateWorkspaceBytes(lookup) > 0);
    ++tile.rows;
    CHECK_THROWS_AS(trial.kernels().UpdateWorkspaceBytes(lookup), std::length_error);
  });
}

// Without gaps or an offset, so that the width alone decides whether packs are used.
Operand PlainMatrix(Trial& trial, int64_t rows, int64_t columns) {
  while (true) {
    Operand operand = Operand::RandomMatrix(trial, rows, columns);
    if (operand.expected().offset == 0 && operand.expected().stride == columns) return operand;
  }
}

TEST_CASE("Column sums take one stage or two", "[thresholds]") {
  RunTrials(1, [](Trial& trial) {
    for (const int64_t rows : {64, 65, 129}) {
      for (const int64_t columns : {1, 4, 20, 33, 132}) {
        CAPTURE(rows, columns);
        Operand gradient = PlainMatrix(trial, rows, columns);
        Operand output = PlainMatrix(trial, rows, columns);
        Operand sums = Operand::RandomVector(trial, columns);
        const auto workspace = DirtyMemory(trial.kernels().BiasWorkspaceBytes(rows, columns));
        trial.kernels().AddBiasBackward(gradient.matrix(), output.matrix(), true, sums.data(),
                                        workspace.data(), trial.stream());
        reference::AddBiasBackward(gradient.expected(), output.expected(), true, sums.expected());
        gradient.Check(trial, "gradient");
        sums.Check(trial, "sums");
      }
    }
  });
}

TEST_CASE("An interaction may have any number of panels and chunks", "[thresholds]") {
  const std::vector<std::pair<int64_t, int64_t>> shapes = {{3, 2},    {4, 32}, {27, 36},  {28, 33},
                                                           {63, 132}, {64, 8}, {127, 36}, {128, 3}};
  RunTrials(1, [&](Trial& trial) {
    for (const auto& [features, dim] : shapes) {
      CAPTURE(features, dim);
      const auto random = [&](int64_t columns) { return PlainMatrix(trial, 2, columns); };
      Operand dense = random(dim);
      Operand embeddings = random(features * dim);
      Operand output = random(dim + features * (features + 1) / 2);
      const InteractionInputs inputs = {dense.matrix(), embeddings.matrix()};
      trial.kernels().Interact(inputs, output.matrix(), trial.stream());
      reference::Interact(dense.expected(), embeddings.expected(), output.expected());
      output.Check(trial, "output");

      Operand dense_gradient = random(dim);
      Operand embeddings_gradient = random(features * dim);
      trial.kernels().InteractBackward(inputs, output.matrix(),
                                       {dense_gradient.matrix(), embeddings_gradient.matrix()},
                                       trial.stream());
      reference::InteractBackward(dense.expected(), embeddings.expected(), output.expected(),
                                  dense_gradient.expected(), embeddings_gradient.expected());
      dense_gradient.Check(trial, "dense gradient");
      embeddings_gradient.Check(trial, "embeddings' gradient");
    }
  });
}

}  // namespace
}  // namespace tessera
