// The optimizers of reference.h.

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "tests/kernels/reference.h"

namespace tessera::reference {
namespace {

using enum OptimizerKind;

bool UsesTrustRatio(OptimizerKind kind) {
  return kind == kLamb || kind == kPartialRowwiseLamb;
}

// Adam's estimate of a moment, `old` moved towards `sample`.
Bounded MovingAverage(Bounded old, Bounded sample, double beta) {
  return Rounded(beta) * old + Rounded(1 - beta) * sample;
}

std::vector<Bounded> ClippedWithL2(const Optimizer& optimizer, std::span<const Bounded> gradient,
                                   const Row& row) {
  std::vector<Bounded> result(gradient.begin(), gradient.end());
  for (size_t column = 0; column < result.size(); ++column) {
    Bounded& value = result[column];
    value.value = std::clamp<double>(value.value, -optimizer.clip_value, optimizer.clip_value);
    if (optimizer.l2 != 0) value = value + Rounded(optimizer.l2) * row.weights[column];
  }
  return result;
}

// Advances the state, and returns what the weights are to lose at a rate of 1.
std::vector<Bounded> DirectionOf(const Optimizer& optimizer, int64_t step,
                                 std::vector<Bounded> gradient, Row& row) {
  const OptimizerKind kind = optimizer.kind;
  if (kind == kSgd || gradient.empty()) return gradient;
  const bool is_adagrad = kind == kAdagrad || kind == kRowwiseAdagrad;
  const bool is_rowwise =
      kind == kRowwiseAdagrad || kind == kPartialRowwiseAdam || kind == kPartialRowwiseLamb;
  std::vector<Bounded>& squares = is_adagrad ? row.first_state : row.second_state;
  for (size_t index = 0; index < squares.size(); ++index) {
    const Bounded width{static_cast<double>(gradient.size())};
    const Bounded sample =
        is_rowwise ? SumOfSquares(gradient) / width : gradient[index] * gradient[index];
    squares[index] = is_adagrad ? squares[index] + sample
                                : MovingAverage(squares[index], sample, optimizer.beta2);
  }
  for (size_t column = 0; column < gradient.size(); ++column) {
    Bounded value = gradient[column];
    Bounded square = squares[is_rowwise ? 0 : column];
    if (!is_adagrad) {
      row.first_state[column] = MovingAverage(row.first_state[column], value, optimizer.beta1);
      value = row.first_state[column] / Rounded(1 - std::pow(optimizer.beta1, step));
      square = square / Rounded(1 - std::pow(optimizer.beta2, step));
    }
    gradient[column] = value / (Sqrt(square) + Rounded(optimizer.eps));
  }
  return gradient;
}

Bounded TrustRatio(std::span<const Bounded> weights, std::span<const Bounded> direction) {
  const Bounded weight_norm = Sqrt(SumOfSquares(weights));
  const Bounded direction_norm = Sqrt(SumOfSquares(direction));
  if (weight_norm.value == 0 || direction_norm.value == 0) return {1};
  return weight_norm / direction_norm;
}

}  // namespace

OptimizerStep Optimizer::At(int64_t step) const {
  return {.kind = kind,
          .step = step,
          .lr = static_cast<float>(lr),
          .eps = static_cast<float>(eps),
          .gradient_scale = gradient_scale,
          .beta1 = static_cast<float>(beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .mean_correction = static_cast<float>(1 / (1 - std::pow(beta1, step))),
          .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, step))),
          .clip_norm = clip_norm,
          .clip_value = clip_value,
          .l2 = static_cast<float>(l2),
          .decay = static_cast<float>(decoupled_decay * (UsesTrustRatio(kind) ? 1 : lr))};
}

Bounded SumOfSquares(std::span<const Bounded> values) {
  Sum squares;
  for (const Bounded value : values) {
    squares.Add(value * value);
  }
  return squares.Total();
}

void Update(const Optimizer& optimizer, int64_t step, std::span<const Bounded> gradient, Row& row) {
  std::vector<Bounded> direction =
      DirectionOf(optimizer, step, ClippedWithL2(optimizer, gradient, row), row);
  const bool decays = optimizer.decoupled_decay != 0;
  for (size_t column = 0; decays && column < direction.size(); ++column) {
    const Bounded decay = Rounded(optimizer.decoupled_decay) * row.weights[column];
    direction[column] = direction[column] + decay;
  }
  Bounded rate = Rounded(optimizer.lr);
  if (UsesTrustRatio(optimizer.kind)) rate = rate * TrustRatio(row.weights, direction);
  for (size_t column = 0; column < direction.size(); ++column) {
    row.weights[column] = row.weights[column] - rate * direction[column];
  }
}

}  // namespace tessera::reference
