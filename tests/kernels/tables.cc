#include "tests/kernels/tables.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <span>
#include <utility>

#include "kernels/random.h"
#include "tests/kernels/device_batch.h"

namespace tessera {
namespace {

using reference::Bounded;

template <typename T>
float StoredAs(double value, uint32_t random) {
  return ToFloat(RoundStochastic<T>(static_cast<float>(value), random));
}

std::vector<Bounded> ExactRow(std::span<const float> values, int64_t slot, int64_t width) {
  return Exactly(values.subspan(slot * width, width));
}

void SetRow(const std::vector<Bounded>& row, int64_t slot, std::vector<Bounded>& rows) {
  std::ranges::copy(row, rows.begin() + slot * std::ssize(row));
}

reference::RowGradients Times(reference::RowGradients gradients, float scale) {
  if (scale == 1) return gradients;
  for (auto& [row, gradient] : gradients) {
    for (Bounded& value : gradient) {
      value = value * Bounded{scale};
    }
  }
  return gradients;
}

// Rows with a gradient must have been updated. All others must be exactly as they were.
void RequireUpdated(const DeviceTile& tile, const reference::Optimizer& optimizer, int64_t step,
                    const reference::RowGradients& gradients, const TileContents& before,
                    const TileContents& after) {
  const TileShape& shape = tile.shape();
  const StateWidths state = tile.state_widths();
  std::vector<Bounded> weights = Exactly(before.weights);
  std::vector<Bounded> first_state = Exactly(before.first_state);
  std::vector<Bounded> second_state = Exactly(before.second_state);
  for (const auto& [row_number, gradient] : gradients) {
    const int64_t slot = tile.SlotOfRow(row_number);
    reference::Row row{ExactRow(before.weights, slot, shape.width),
                       ExactRow(before.first_state, slot, state.first),
                       ExactRow(before.second_state, slot, state.second)};
    reference::Update(optimizer, step, gradient, row);
    for (int32_t column = 0; column < shape.width; ++column) {
      row.weights[column] = StoredWeight(row.weights[column], shape, step, row_number, column);
    }
    SetRow(row.weights, slot, weights);
    SetRow(row.first_state, slot, first_state);
    SetRow(row.second_state, slot, second_state);
  }
  RequireWithin("weights", after.weights, weights);
  RequireWithin("first state", after.first_state, first_state);
  RequireWithin("second state", after.second_state, second_state);
}

// A replicated tile must hold exactly these sums and their marks, and zeros elsewhere.
void RequireKept(const DeviceTile& tile, const reference::RowGradients& gradients,
                 const TileContents& contents) {
  std::vector<Bounded> sums(contents.gradient.size());
  std::vector<Bounded> expected_marks(contents.marks.size());
  for (const auto& [row, gradient] : gradients) {
    SetRow(gradient, tile.SlotOfRow(row), sums);
    expected_marks[tile.SlotOfRow(row)] = {1};
  }
  std::vector<float> marks = contents.marks;
  std::ranges::replace_if(marks, [](float mark) { return mark != 0; }, 1);
  RequireWithin("gradient", contents.gradient, sums);
  RequireWithin("marks", marks, expected_marks);
}

}  // namespace

Tables::Tables(Trial& trial, const reference::Optimizer& optimizer,
               const std::vector<TileShape>& shapes, Values values)
    : trial_(trial), optimizers_{optimizer}, values_(values) {
  for (const TileShape& shape : shapes) {
    tiles_.emplace_back(trial, shape, optimizer.kind);
  }
}

Tables Tables::WithOptimizers(Trial& trial, std::vector<reference::Optimizer> optimizers,
                              const std::vector<TileShape>& shapes) {
  Tables tables(trial, {}, {});
  for (const TileShape& shape : shapes) {
    const auto index = static_cast<int32_t>(tables.size() % std::ssize(optimizers));
    tables.tiles_.emplace_back(trial, shape, optimizers[index].kind, index);
  }
  tables.optimizers_ = std::move(optimizers);
  return tables;
}

void Tables::AddBags(int32_t tile, const BagShape& shape) {
  const int64_t slots = tiles_[tile].slots();
  reference::Bags bags{.tile = tile};
  for (int64_t bag = 0; bag < shape.bags; ++bag) {
    const int64_t length = slots == 0 ? 0 : trial_.Integer(shape.min_length, shape.max_length);
    for (int64_t index = 0; index < length; ++index) {
      const bool is_hot = trial_.Integer(1, 100) <= shape.hot_percent;
      bags.ids.push_back(tiles_[tile].RowOfSlot(is_hot ? slots / 2 : trial_.Integer(0, slots - 1)));
      if (shape.weighted) bags.weights.push_back(Draw());
    }
    bags.offsets.push_back(std::ssize(bags.ids));
  }
  AddSegment(std::move(bags));
}

void Tables::AddSegment(reference::Bags bags) {
  const int64_t width = tiles_[bags.tile].shape().width;
  // Most places are aligned, because kernels have a faster path for those.
  const bool is_unaligned = trial_.OneIn(3);
  const int64_t aligned_offset = (pooled_size_ + 3) / 4 * 4;
  bags.place.offset = aligned_offset + (is_unaligned ? trial_.Integer(0, 3) : 0);
  bags.place.stride = width + (is_unaligned ? trial_.Integer(0, 3) : trial_.OneOf({0, 4}));
  if (bags.size() > 0) {
    pooled_size_ = bags.place.offset + (bags.size() - 1) * bags.place.stride + width;
  }
  segments_.push_back(std::move(bags));
}

void Tables::ClearBags() {
  segments_.clear();
  pooled_size_ = 0;
}

void Tables::CheckPool() {
  const DeviceBatch batch(Views(), segments_);
  const std::vector<TileContents> contents = ReadAll();
  Operand pooled = Operand::RandomVector(trial_, pooled_size_);
  trial_.kernels().Pool(batch.lookup(), pooled.data(), trial_.stream());
  for (const reference::Bags& bags : segments_) {
    const DeviceTile& tile = tiles_[bags.tile];
    const int64_t width = tile.shape().width;
    const auto table = [&](int64_t row, int64_t column) {
      return contents[bags.tile].weights[tile.SlotOfRow(row) * width + column];
    };
    reference::Pool(bags, table, width, pooled.expected().memory);
  }
  pooled.Check(trial_, "pooled");
}

void Tables::CheckUpdate(int64_t step) {
  std::vector<float> gradients(pooled_size_);
  std::ranges::generate(gradients, [&] { return Draw(); });
  CheckUpdate(step, Operand::Vector(gradients));
}

void Tables::CheckUpdate(int64_t step, Operand gradients) {
  const Kernels& kernels = trial_.kernels();
  const DeviceBatch batch(Views(), segments_);
  const Lookup lookup = batch.lookup();
  const auto workspace = DirtyMemory(kernels.UpdateWorkspaceBytes(lookup));
  const std::vector<TileContents> before = ReadAll();
  std::vector<OptimizerStep> steps(optimizers_.size());
  std::ranges::transform(optimizers_, steps.begin(),
                         [&](const auto& each) { return each.At(step); });
  kernels.SortIds(lookup, workspace.data(), trial_.stream());
  kernels.UpdateRows(lookup, workspace.data(), gradients.data(), steps, trial_.stream());
  const std::vector<TileContents> between = ReadAll();
  kernels.UpdateReplicatedRows(lookup.tiles, steps, trial_.stream());
  const std::vector<TileContents> after = ReadAll();
  gradients.Check(trial_, "pooled gradients");

  for (int32_t index = 0; index < size(); ++index) {
    const DeviceTile& tile = tiles_[index];
    const TileShape& shape = tile.shape();
    CAPTURE(step, index, shape.rows, shape.width, shape.dtype, shape.replicated);
    const reference::Optimizer& optimizer = optimizers_[tile.view().optimizer.index];
    const reference::RowGradients none;
    const reference::RowGradients sums =
        reference::SumGradients(segments_, index, shape.width, gradients.expected().memory);
    const reference::RowGradients applied =
        shape.replicated ? none : Times(sums, optimizer.gradient_scale);
    const reference::RowGradients& kept = shape.replicated ? sums : none;
    RequireUpdated(tile, optimizer, step, applied, before[index], between[index]);
    RequireKept(tile, kept, between[index]);
    RequireUpdated(tile, optimizer, step, kept, between[index], after[index]);
    RequireKept(tile, none, after[index]);
  }
}

float Tables::Draw() {
  return values_ == Values::kCoarse ? trial_.Coarse() : trial_.Real();
}

std::vector<TileView> Tables::Views() const {
  std::vector<TileView> views(tiles_.size());
  std::ranges::transform(tiles_, views.begin(), &DeviceTile::view);
  return views;
}

std::vector<TileContents> Tables::ReadAll() const {
  std::vector<TileContents> contents(tiles_.size());
  std::ranges::transform(tiles_, contents.begin(),
                         [&](const DeviceTile& tile) { return tile.Read(trial_); });
  return contents;
}

TileShape RandomShape(Trial& trial) {
  return {.rows = trial.OneOf({0, 1, 2, 3, 17, 64, 100, 257}),
          .width = static_cast<int32_t>(trial.OneOf({1, 2, 3, 4, 8, 16, 17, 31, 64, 128, 130})),
          .dtype = kDtypes[trial.Integer(0, 2)],
          .replicated = trial.OneIn(4),
          .first_row = trial.OneOf({0, 7, int64_t{5} << 32}),
          .first_column = static_cast<int32_t>(trial.OneOf({0, 3, 64})),
          .table_key = static_cast<uint64_t>(trial.Integer(0, int64_t{1} << 62))};
}

OptimizerKind RandomOptimizer(Trial& trial) {
  return kOptimizers[trial.Integer(0, std::ssize(kOptimizers) - 1)];
}

void DrawRandomBatch(Trial& trial, Tables& tables) {
  tables.ClearBags();
  for (int32_t tile = 0; tile < tables.size(); ++tile) {
    for (int64_t left = trial.Integer(0, 3); left > 0; --left) {
      tables.AddBags(tile, {.bags = trial.OneOf({0, 1, 5, Scaled(70, 12)}),
                            .max_length = trial.OneOf({0, 1, 4, 40}),
                            .weighted = trial.OneIn(2),
                            .hot_percent = trial.OneOf({0, 0, 50})});
    }
  }
}

// With the random bits fixed, rounding keeps order, so the ends of the interval map to the ends.
Bounded StoredWeight(Bounded weight, const TileShape& shape, int64_t step, int64_t row,
                     int32_t column) {
  if (shape.dtype == Dtype::kFp32) return weight;
  const uint64_t key = DeriveKey(DeriveKey(~shape.table_key, step), shape.first_row + row);
  const uint32_t random = RandomBits(key, shape.first_column + column);
  const auto store = shape.dtype == Dtype::kFp16 ? StoredAs<Fp16> : StoredAs<Bf16>;
  const double low = store(weight.value - weight.error, random);
  const double high = store(weight.value + weight.error, random);
  return {(low + high) / 2, (high - low) / 2};
}

}  // namespace tessera
