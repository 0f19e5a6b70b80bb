// The optimizers, applied to one row. Tables and dense parameters share these loops.

#include "kernels/cpu/row_update.h"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/targets.h"
#include "kernels/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_update.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float SumOfSquares(const float* values, int64_t size) {
  const FloatTag tag;
  // Two chains of additions halve the wait for a rate that the whole row depends on.
  Floats even = hn::Zero(tag);
  Floats odd = hn::Zero(tag);
  int64_t index = 0;
  for (; size - index >= 2 * kLanes; index += 2 * kLanes) {
    const Floats first = hn::LoadU(tag, values + index);
    const Floats second = hn::LoadU(tag, values + index + kLanes);
    even = hn::MulAdd(first, first, even);
    odd = hn::MulAdd(second, second, odd);
  }
  for (; index < size; index += kLanes) {
    const Floats rest = hn::LoadN(tag, values + index, size - index);
    even = hn::MulAdd(rest, rest, even);
  }
  return hn::ReduceSum(tag, hn::Add(even, odd));
}

template <OptimizerKind kKind, typename T>
void UpdateRow(const TileView& tile, int64_t row, const float* gradient,
               const OptimizerStep& shared_step) {
  // A copy, which the stores below cannot alias.
  const OptimizerStep step = shared_step;
  const int32_t width = tile.width;
  const StateWidths state_widths = StateWidthsOf(kKind, width);
  T* weights = static_cast<T*>(tile.weights) + row * width;
  float* first = tile.first_state + row * state_widths.first;
  float* second = tile.second_state + row * state_widths.second;
  const uint64_t row_key = DeriveKey(DeriveKey(~tile.table_key, step.step), tile.first_row + row);
  const auto first_column = static_cast<uint32_t>(tile.first_column);

  float rate = step.lr;
  if constexpr (kKind == OptimizerKind::kRowwiseAdagrad) {
    rate = RowwiseAdagradRate(SumOfSquares(gradient, width), width, *first, step);
  }
#pragma omp simd
  for (int32_t column = 0; column < width; ++column) {
    float weight = ToFloat(weights[column]);
    if constexpr (kKind == OptimizerKind::kAdam) {
      weight = AdamUpdate(weight, gradient[column], first[column], second[column], step);
    } else if constexpr (kKind == OptimizerKind::kAdagrad) {
      weight = AdagradUpdate(weight, gradient[column], first[column], step);
    } else {
      weight = SgdUpdate(weight, gradient[column], rate);
    }
    weights[column] = RoundStochastic<T>(weight, RandomBits(row_key, first_column + column));
  }
}

template <typename T>
RowUpdate ChooseByOptimizer(OptimizerKind optimizer) {
  switch (optimizer) {
    case OptimizerKind::kSgd:
      return UpdateRow<OptimizerKind::kSgd, T>;
    case OptimizerKind::kAdagrad:
      return UpdateRow<OptimizerKind::kAdagrad, T>;
    case OptimizerKind::kRowwiseAdagrad:
      return UpdateRow<OptimizerKind::kRowwiseAdagrad, T>;
    case OptimizerKind::kAdam:
      return UpdateRow<OptimizerKind::kAdam, T>;
  }
  __builtin_unreachable();
}

RowUpdate ChooseRowUpdate(OptimizerKind optimizer, Dtype dtype) {
  if (dtype == Dtype::kFp16) return ChooseByOptimizer<Fp16>(optimizer);
  if (dtype == Dtype::kBf16) return ChooseByOptimizer<Bf16>(optimizer);
  return ChooseByOptimizer<float>(optimizer);
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(ChooseRowUpdate);

RowUpdate RowUpdateFor(OptimizerKind optimizer, Dtype dtype) {
  return HWY_DYNAMIC_DISPATCH(ChooseRowUpdate)(optimizer, dtype);
}

void UpdateReplicatedRows(Mirrored<TileView> tiles, const OptimizerStep& step) {
  for (int32_t index = 0; index < tiles.size; ++index) {
    const TileView& tile = tiles.host[index];
    if (tile.gradient == nullptr) continue;
    const RowUpdate update = RowUpdateFor(step.kind, tile.dtype);
    float* marks = MarksOf(tile);
    ParallelForRows(tile.rows, 2 * kFloatBytes * tile.width, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        if (marks[row] == 0) continue;
        float* gradient = tile.gradient + row * tile.width;
        update(tile, row, gradient, step);
        std::fill_n(gradient, tile.width, 0.0F);
        marks[row] = 0;
      }
    });
  }
}

void UpdateDense(float* parameters, const float* gradients, float* first_state, float* second_state,
                 int64_t size, const OptimizerStep& step) {
  if (step.kind == OptimizerKind::kRowwiseAdagrad) {
    throw std::invalid_argument("Dense parameters have no rows for row-wise Adagrad to work on.");
  }
  const RowUpdate update = RowUpdateFor(step.kind, Dtype::kFp32);
  const StateWidths state = StateWidthsOf(step.kind, 1);
  // Each task's parameters pass for a tile of one row.
  ParallelForRows(size, 4 * kFloatBytes, [&](Range part) {
    const TileView tile{.weights = parameters + part.begin,
                        .first_state = first_state + part.begin * state.first,
                        .second_state = second_state + part.begin * state.second,
                        .rows = 1,
                        .width = static_cast<int32_t>(part.size())};
    update(tile, 0, gradients + part.begin, step);
  });
}

}  // namespace tessera::cpu
#endif
