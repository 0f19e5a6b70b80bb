#pragma once

// The optimizers' arithmetic, for tables and dense layers, on the host and on the device.

#include <cmath>
#include <cstdint>
#include <span>

#include "kernels/host_device.h"

namespace tessera {

enum class OptimizerKind : int32_t {
  kSgd,
  kAdagrad,
  kRowwiseAdagrad,
  kAdam,
  kPartialRowwiseAdam,
  kLamb,
  kPartialRowwiseLamb,
};

// Whether it keeps one value of the squared gradients for a whole row.
TESSERA_HOST_DEVICE constexpr bool HasRowwiseState(OptimizerKind kind) {
  return kind == OptimizerKind::kRowwiseAdagrad || kind == OptimizerKind::kPartialRowwiseAdam ||
         kind == OptimizerKind::kPartialRowwiseLamb;
}

TESSERA_HOST_DEVICE constexpr bool IsLamb(OptimizerKind kind) {
  return kind == OptimizerKind::kLamb || kind == OptimizerKind::kPartialRowwiseLamb;
}

// Whether it keeps Adam's mean and mean square.
TESSERA_HOST_DEVICE constexpr bool HasMoments(OptimizerKind kind) {
  return kind == OptimizerKind::kAdam || kind == OptimizerKind::kPartialRowwiseAdam || IsLamb(kind);
}

// If not, an element's step depends on the rest of its row: a column cut changes the result, and
// dense parameters cannot use it.
TESSERA_HOST_DEVICE constexpr bool IsElementwise(OptimizerKind kind) {
  return !HasRowwiseState(kind) && !IsLamb(kind);
}

// An optimizer's constants at one step.
struct OptimizerStep {
  OptimizerKind kind = OptimizerKind::kSgd;
  int64_t step = 1;  // Counts from 1; keys stochastic rounding.
  float lr = 0;
  float eps = 0;
  // UpdateRows multiplies a row's summed gradient by this, unless the tile is replicated.
  float gradient_scale = 1;
  // With moments only. The complements are rounded from doubles, as PyTorch's are.
  float beta1 = 0;
  float beta2 = 0;
  float one_minus_beta1 = 0;
  float one_minus_beta2 = 0;
  float mean_correction = 1;  // 1 / (1 - beta1^step)
  float root_correction = 1;  // 1 / sqrt(1 - beta2^step)
  // A gradient passes through these three in order. Only UpdateDense heeds the first.
  float clip_norm = INFINITY;
  float clip_value = INFINITY;
  float l2 = 0;
  // Decoupled decay: the share of a weight that the step takes away, which includes the rate.
  // Under LAMB, the share that joins the direction, which does not.
  float decay = 0;
};

// The constants of all the tables' optimizers at one step, in the host's memory.
using OptimizerSteps = std::span<const OptimizerStep>;

// Which optimizer updates a table.
struct TableOptimizer {
  OptimizerKind kind = OptimizerKind::kSgd;
  int32_t index = 0;  // Into OptimizerSteps, where the entry is of the same kind.
};

// How many floats each of an optimizer's two state arrays holds for one row.
struct StateWidths {
  int64_t first = 0;   // The Adagrads' sum of squares, or the mean.
  int64_t second = 0;  // The mean square.
};

TESSERA_HOST_DEVICE StateWidths StateWidthsOf(OptimizerKind kind, int64_t row_width) {
  if (kind == OptimizerKind::kSgd) return {0, 0};
  const int64_t squares = HasRowwiseState(kind) ? 1 : row_width;
  if (HasMoments(kind)) return {row_width, squares};
  return {squares, 0};
}

// What scales gradients with this sum of squares down to `clip_norm`, as in PyTorch.
TESSERA_HOST_DEVICE float NormClipFactor(float gradient_squares, const OptimizerStep& step) {
  const float factor = step.clip_norm / (sqrtf(gradient_squares) + 1e-6F);
  return factor > 1.0F ? 1.0F : factor;
}

// The gradient that the updates below are to be given. A NaN stays a NaN.
TESSERA_HOST_DEVICE float AdjustedGradient(float gradient, float weight,
                                           const OptimizerStep& step) {
  const float capped = gradient > step.clip_value ? step.clip_value : gradient;
  return (capped < -step.clip_value ? -step.clip_value : capped) + step.l2 * weight;
}

TESSERA_HOST_DEVICE float DecayedWeight(float weight, const OptimizerStep& step) {
  return weight - step.decay * weight;
}

// Each function below advances the state that it is given. The updates return the new weight.

TESSERA_HOST_DEVICE float SgdUpdate(float weight, float gradient, float lr) {
  return weight - lr * gradient;
}

TESSERA_HOST_DEVICE float AdagradUpdate(float weight, float gradient, float& squares,
                                        const OptimizerStep& step) {
  squares += gradient * gradient;
  return weight - step.lr * gradient / (sqrtf(squares) + step.eps);
}

// Row-wise Adagrad is SGD at this rate. `gradient_squares` is summed over the row's columns.
TESSERA_HOST_DEVICE float RowwiseAdagradRate(float gradient_squares, int32_t width, float& squares,
                                             const OptimizerStep& step) {
  squares += gradient_squares / static_cast<float>(width);
  return step.lr / (sqrtf(squares) + step.eps);
}

TESSERA_HOST_DEVICE void AdvanceMean(float gradient, float& mean, const OptimizerStep& step) {
  mean = step.beta1 * mean + step.one_minus_beta1 * gradient;
}

TESSERA_HOST_DEVICE void AdvanceMeanSquare(float gradient, float& mean_square,
                                           const OptimizerStep& step) {
  mean_square = step.beta2 * mean_square + step.one_minus_beta2 * gradient * gradient;
}

TESSERA_HOST_DEVICE float AdamDenominator(float mean_square, const OptimizerStep& step) {
  return sqrtf(mean_square) * step.root_correction + step.eps;
}

TESSERA_HOST_DEVICE float AdamUpdate(float weight, float gradient, float& mean, float& mean_square,
                                     const OptimizerStep& step) {
  AdvanceMean(gradient, mean, step);
  AdvanceMeanSquare(gradient, mean_square, step);
  return weight - step.lr * step.mean_correction * mean / AdamDenominator(mean_square, step);
}

// Adam's direction is the mean times this.
TESSERA_HOST_DEVICE float MeanFactor(float mean_square, const OptimizerStep& step) {
  return step.mean_correction / AdamDenominator(mean_square, step);
}

// The MeanFactor of a whole row, under the partial row-wise optimizers.
TESSERA_HOST_DEVICE float RowwiseMeanFactor(float gradient_squares, int32_t width,
                                            float& mean_square, const OptimizerStep& step) {
  mean_square = step.beta2 * mean_square +
                step.one_minus_beta2 * (gradient_squares / static_cast<float>(width));
  return MeanFactor(mean_square, step);
}

TESSERA_HOST_DEVICE float LambDirection(float weight, float mean, float mean_factor,
                                        const OptimizerStep& step) {
  return mean * mean_factor + step.decay * weight;
}

// LAMB is SGD along its direction at this rate. The squares are summed over the row. Without the
// guard, a row of zeros could never move, and a direction of zeros would give NaNs.
TESSERA_HOST_DEVICE float LambRate(float weight_squares, float direction_squares,
                                   const OptimizerStep& step) {
  if (weight_squares == 0.0F || direction_squares == 0.0F) return step.lr;
  return step.lr * sqrtf(weight_squares) / sqrtf(direction_squares);
}

}  // namespace tessera
