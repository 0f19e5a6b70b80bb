// The optimizers, applied to one row. Tables and dense parameters share these loops.

#include "kernels/cpu/row_update.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/targets.h"
#include "kernels/optimizer_dispatch.h"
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

// Advances a row's moments, and returns the direction in which LAMB moves it, and the rate.
template <OptimizerKind kKind, typename T>
HWY_INLINE std::pair<const float*, float> LambStep(const T* weights, const float* gradient,
                                                   int32_t width, float* mean, float* mean_square,
                                                   const OptimizerStep& step) {
  thread_local Scratch<float> scratch;
  float* direction = scratch.Reserve(width);
  float row_factor = 0;
  if constexpr (HasRowwiseState(kKind)) {
    row_factor = RowwiseMeanFactor(SumOfSquares(gradient, width), width, *mean_square, step);
  }
  float weight_squares = 0;
#pragma omp simd reduction(+ : weight_squares)
  for (int32_t column = 0; column < width; ++column) {
    const float weight = ToFloat(weights[column]);
    float factor = row_factor;
    if constexpr (!HasRowwiseState(kKind)) {
      AdvanceMeanSquare(gradient[column], mean_square[column], step);
      factor = MeanFactor(mean_square[column], step);
    }
    AdvanceMean(gradient[column], mean[column], step);
    direction[column] = LambDirection(weight, mean[column], factor, step);
    weight_squares += weight * weight;
  }
  return {direction, LambRate(weight_squares, SumOfSquares(direction, width), step)};
}

template <OptimizerKind kKind, typename T>
HWY_NOINLINE void UpdateRow(const TileView& tile, int64_t row, const float* gradient,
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
  } else if constexpr (kKind == OptimizerKind::kPartialRowwiseAdam) {
    rate *= RowwiseMeanFactor(SumOfSquares(gradient, width), width, *second, step);
  } else if constexpr (IsLamb(kKind)) {
    std::tie(gradient, rate) = LambStep<kKind>(weights, gradient, width, first, second, step);
  }
#pragma omp simd
  for (int32_t column = 0; column < width; ++column) {
    float weight = ToFloat(weights[column]);
    if constexpr (!IsLamb(kKind)) weight = DecayedWeight(weight, step);
    if constexpr (kKind == OptimizerKind::kAdam) {
      weight = AdamUpdate(weight, gradient[column], first[column], second[column], step);
    } else if constexpr (kKind == OptimizerKind::kAdagrad) {
      weight = AdagradUpdate(weight, gradient[column], first[column], step);
    } else if constexpr (kKind == OptimizerKind::kPartialRowwiseAdam) {
      AdvanceMean(gradient[column], first[column], step);
      weight = SgdUpdate(weight, first[column], rate);
    } else {
      weight = SgdUpdate(weight, gradient[column], rate);
    }
    weights[column] = RoundStochastic<T>(weight, RandomBits(row_key, first_column + column));
  }
}

// The result is valid until this thread's next call.
template <typename T>
HWY_NOINLINE const float* AdjustGradient(const T* weights, const float* gradient, int32_t width,
                                         OptimizerStep step) {
  thread_local Scratch<float> scratch;
  float* adjusted = scratch.Reserve(width);
#pragma omp simd
  for (int32_t column = 0; column < width; ++column) {
    adjusted[column] = AdjustedGradient(gradient[column], ToFloat(weights[column]), step);
  }
  return adjusted;
}

// Clipping and L2 take a pass of their own, which other jobs are spared.
template <OptimizerKind kKind, typename T>
void AdjustAndUpdateRow(const TileView& tile, int64_t row, const float* gradient,
                        const OptimizerStep& step) {
  const T* weights = static_cast<const T*>(tile.weights) + row * tile.width;
  UpdateRow<kKind, T>(tile, row, AdjustGradient(weights, gradient, tile.width, step), step);
}

template <typename T>
RowUpdate ChooseByOptimizer(const OptimizerStep& step) {
  const bool adjusts = step.l2 != 0 || std::isfinite(step.clip_value);
  return WithOptimizer(step.kind, [adjusts](auto kind) -> RowUpdate {
    constexpr OptimizerKind kKind = decltype(kind)::value;
    return adjusts ? AdjustAndUpdateRow<kKind, T> : UpdateRow<kKind, T>;
  });
}

RowUpdate ChooseRowUpdate(const OptimizerStep& step, Dtype dtype) {
  if (dtype == Dtype::kFp16) return ChooseByOptimizer<Fp16>(step);
  if (dtype == Dtype::kBf16) return ChooseByOptimizer<Bf16>(step);
  return ChooseByOptimizer<float>(step);
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(ChooseRowUpdate);

RowUpdate RowUpdateFor(const OptimizerStep& step, Dtype dtype) {
  return HWY_DYNAMIC_DISPATCH(ChooseRowUpdate)(step, dtype);
}

void UpdateReplicatedRows(Mirrored<TileView> tiles, OptimizerSteps steps) {
  for (int32_t index = 0; index < tiles.size; ++index) {
    const TileView& tile = tiles.host[index];
    if (tile.gradient == nullptr) continue;
    const OptimizerStep& step = steps[tile.optimizer.index];
    const RowUpdate update = RowUpdateFor(step, tile.dtype);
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

void UpdateDense(const DenseArrays& arrays, const float* gradient_squares,
                 const OptimizerStep& step) {
  if (!IsElementwise(step.kind)) {
    throw std::invalid_argument("Dense parameters have no rows for this optimizer to work on.");
  }
  const RowUpdate update = RowUpdateFor(step, Dtype::kFp32);
  const StateWidths state = StateWidthsOf(step.kind, 1);
  const float factor = gradient_squares == nullptr ? 1 : NormClipFactor(*gradient_squares, step);
  // Each task's parameters pass for a tile of one row.
  ParallelForRows(arrays.size, 4 * kFloatBytes, [&](Range part) {
    const TileView tile{.weights = arrays.parameters + part.begin,
                        .first_state = arrays.first_state + part.begin * state.first,
                        .second_state = arrays.second_state + part.begin * state.second,
                        .rows = 1,
                        .width = static_cast<int32_t>(part.size())};
    const float* gradients = arrays.gradients + part.begin;
    if (factor == 1) return update(tile, 0, gradients, step);
    thread_local Scratch<float> scratch;
    float* scaled = scratch.Reserve(part.size());
    std::transform(gradients, gradients + part.size(), scaled,
                   [factor](float gradient) { return gradient * factor; });
    update(tile, 0, scaled, step);
  });
}

}  // namespace tessera::cpu
#endif
