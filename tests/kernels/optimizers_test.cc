// Optimizers side by side, decay and clipping, and the dense parameters' update.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/kernels/tables.h"

namespace tessera {
namespace {

using reference::Bounded;

// PyTorch's clip_grad_norm_.
std::vector<Bounded> ClippedByNorm(std::vector<Bounded> gradients, double limit) {
  const Bounded norm = Sqrt(reference::SumOfSquares(gradients));
  const Bounded factor = Bounded{limit} / (norm + reference::Rounded(1e-6));
  if (factor.value > 1) return gradients;
  for (Bounded& gradient : gradients) {
    gradient = gradient * factor;
  }
  return gradients;
}

void CheckDenseSteps(Trial& trial, const reference::Optimizer& optimizer, int64_t size) {
  const Kernels& kernels = trial.kernels();
  const StateWidths state = StateWidthsOf(optimizer.kind, size);
  Operand parameters = Operand::RandomVector(trial, size);
  Operand first = Operand::Vector(std::vector<float>(state.first));
  Operand second = Operand::Vector(std::vector<float>(state.second));
  const Operand squares = Operand::RandomVector(trial, 1);
  const auto workspace = DirtyMemory(kernels.SquaresWorkspaceBytes(size));
  const bool clips_norm = std::isfinite(optimizer.clip_norm);
  for (int64_t step = 1; step <= 3; ++step) {
    Operand gradients = Operand::RandomVector(trial, size);
    std::vector<Bounded> applied = gradients.expected().memory;
    if (clips_norm) {
      kernels.SumSquares(gradients.data(), size, squares.data(), workspace.data(), trial.stream());
      applied = ClippedByNorm(applied, optimizer.clip_norm);
    }
    kernels.UpdateDense({parameters.data(), gradients.data(), first.data(), second.data(), size},
                        clips_norm ? squares.data() : nullptr, optimizer.At(step), trial.stream());
    reference::Row row{parameters.expected().memory, first.expected().memory,
                       second.expected().memory};
    reference::Update(optimizer, step, applied, row);
    parameters.expected().memory = row.weights;
    first.expected().memory = row.first_state;
    second.expected().memory = row.second_state;
    parameters.Check(trial, "parameters");
    first.Check(trial, "first state");
    second.Check(trial, "second state");
    gradients.Check(trial, "gradients");
  }
}

TEST_CASE("Each tile of a lookup follows its own optimizer, with decay and clipping",
          "[optimizers]") {
  const std::vector<reference::Optimizer> settings = {
      {},
      {.clip_value = 0.5F},
      {.l2 = 0.3},
      {.decoupled_decay = 0.3},
      {.lr = 0.2, .gradient_scale = 2, .clip_value = 0.25F, .l2 = 0.1}};
  for (const reference::Optimizer& setting : settings) {
    CAPTURE(setting.clip_value, setting.l2, setting.decoupled_decay);
    RunTrials(1, [&](Trial& trial) {
      std::vector<reference::Optimizer> optimizers;
      for (const OptimizerKind kind : kOptimizers) {
        optimizers.emplace_back(setting).kind = kind;
        optimizers.back().lr += 0.01 * static_cast<double>(optimizers.size());
      }
      // The wide rows have more packs than a warp has lanes.
      std::vector<TileShape> shapes;
      for (const TileShape& shape : {TileShape{.rows = 4, .width = 12},
                                     {.rows = 2, .width = 140},
                                     {.rows = 2, .width = 37, .dtype = Dtype::kBf16},
                                     {.rows = 3, .width = 35, .replicated = true}}) {
        shapes.insert(shapes.end(), optimizers.size(), shape);
      }
      Tables tables = Tables::WithOptimizers(trial, optimizers, shapes);
      for (int32_t tile = 0; tile < tables.size(); ++tile) {
        tables.AddBags(tile, {.bags = 2, .min_length = 1, .max_length = 2});
      }
      tables.CheckUpdate(3);
    });
  }
}

TEST_CASE("LAMB moves a row of zeros, and leaves one that has no direction", "[optimizers]") {
  for (const OptimizerKind kind : {OptimizerKind::kLamb, OptimizerKind::kPartialRowwiseLamb}) {
    CAPTURE(kind);
    RunTrials(1, [&](Trial& trial) {
      Tables tables(trial, {.kind = kind}, {{.rows = 1, .width = 8}});
      DeviceTile& tile = tables.tile(0);
      tables.AddSegment({.offsets = {0, 1}, .ids = {0}});
      const auto step_from = [&](float weight, float gradient) {
        tile.Write({.weights = std::vector(8, weight),
                    .first_state = std::vector<float>(tile.state_widths().first),
                    .second_state = std::vector<float>(tile.state_widths().second)});
        tables.CheckUpdate(1, Operand::Vector(std::vector(tables.pooled_size(), gradient)));
        return tile.Read(trial).weights[0];
      };
      REQUIRE(step_from(0, 1) < -0.04F);
      REQUIRE(step_from(0.5F, 0) == 0.5F);
      REQUIRE(step_from(0, 0) == 0);
    });
  }
}

TEST_CASE("SumSquares counts every value", "[optimizers]") {
  for (const int64_t size : {int64_t{0}, int64_t{1}, int64_t{4096}, Scaled(200'003, 9001)}) {
    CAPTURE(size);
    RunTrials(1, [&](Trial& trial) {
      Operand values = Operand::RandomVector(trial, size);
      values.Fill([&](int64_t, int64_t) { return trial.Coarse(); });
      reference::Sum exact;
      for (const Bounded value : values.expected().memory) {
        exact.AddProduct(value.value, value.value);
      }
      Operand sum = Operand::RandomVector(trial, 1);
      const auto workspace = DirtyMemory(trial.kernels().SquaresWorkspaceBytes(size));
      trial.kernels().SumSquares(values.data(), size, sum.data(), workspace.data(), trial.stream());
      sum.expected()(0, 0) = exact.Total();
      sum.Check(trial, "sum");
    });
  }
}

TEST_CASE("UpdateDense matches the reference over several steps", "[optimizers]") {
  for (const auto kind : {OptimizerKind::kSgd, OptimizerKind::kAdagrad, OptimizerKind::kAdam}) {
    for (const int64_t size : {int64_t{0}, int64_t{1}, int64_t{19}, Scaled(40'003, 1027)}) {
      CAPTURE(kind, size);
      // The scale is only for tables, and the reference ignores it here.
      RunTrials(1, [&](Trial& trial) {
        CheckDenseSteps(trial, {.kind = kind, .gradient_scale = 3}, size);
      });
    }
  }
}

TEST_CASE("UpdateDense clips by norm and by value, and decays", "[optimizers]") {
  for (const auto kind : {OptimizerKind::kSgd, OptimizerKind::kAdagrad, OptimizerKind::kAdam}) {
    CAPTURE(kind);
    RunTrials(1, [&](Trial& trial) {
      // The gradients' norm is about 6.
      CheckDenseSteps(trial, {.kind = kind, .clip_norm = 2, .decoupled_decay = 0.3}, 103);
      CheckDenseSteps(trial, {.kind = kind, .clip_norm = 20}, 103);
      CheckDenseSteps(trial, {.kind = kind, .clip_norm = 2, .clip_value = 0.2F, .l2 = 0.3}, 103);
    });
  }
}

}  // namespace
}  // namespace tessera
