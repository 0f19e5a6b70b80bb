#pragma once

// The optimizers' arithmetic, for tables and dense layers, on the host and on the device.

#include <cmath>
#include <cstdint>

#include "kernels/host_device.h"

namespace tessera {

enum class OptimizerKind : int32_t { kSgd, kAdagrad, kRowwiseAdagrad, kAdam };

// An optimizer's constants at one step.
struct OptimizerStep {
  OptimizerKind kind = OptimizerKind::kSgd;
  int64_t step = 1;  // Counts from 1; keys stochastic rounding.
  float lr = 0;
  float eps = 0;
  // UpdateRows multiplies a row's summed gradient by this, unless the tile is replicated.
  float gradient_scale = 1;
  // Adam only. The complements are rounded from doubles, as PyTorch's are.
  float beta1 = 0;
  float beta2 = 0;
  float one_minus_beta1 = 0;
  float one_minus_beta2 = 0;
  float mean_correction = 1;  // 1 / (1 - beta1^step)
  float root_correction = 1;  // 1 / sqrt(1 - beta2^step)
};

// How many floats each of an optimizer's two state arrays holds for one row.
struct StateWidths {
  int64_t first = 0;   // The Adagrads' sum of squares, or Adam's mean.
  int64_t second = 0;  // Adam's mean square.
};

TESSERA_HOST_DEVICE StateWidths StateWidthsOf(OptimizerKind kind, int64_t row_width) {
  if (kind == OptimizerKind::kAdam) return {row_width, row_width};
  if (kind == OptimizerKind::kAdagrad) return {row_width, 0};
  if (kind == OptimizerKind::kRowwiseAdagrad) return {1, 0};
  return {0, 0};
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

TESSERA_HOST_DEVICE float AdamUpdate(float weight, float gradient, float& mean, float& mean_square,
                                     const OptimizerStep& step) {
  mean = step.beta1 * mean + step.one_minus_beta1 * gradient;
  mean_square = step.beta2 * mean_square + step.one_minus_beta2 * gradient * gradient;
  const float denominator = sqrtf(mean_square) * step.root_correction + step.eps;
  return weight - step.lr * step.mean_correction * mean / denominator;
}

}  // namespace tessera
