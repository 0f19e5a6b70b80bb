#pragma once

// What the tests of the blocks' kernels add to trial.h. Their references are written in place, in
// the arithmetic of bounded.h.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/blocks/block_kernels.h"
#include "tests/kernels/bounded.h"
#include "tests/kernels/trial.h"

namespace tessera {

inline constexpr float kPoison = std::numeric_limits<float>::quiet_NaN();

inline void RunOperation(Trial& trial, const BlockOperation& operation) {
  trial.kernels().blocks().Run(operation, trial.stream());
}

// Below, at and above the sizes of a vector, a strip and a warp.
inline int64_t RandomWidth(Trial& trial) {
  return trial.OneOf({1, 2, 3, 7, 8, 9, 16, 25, 32, 33, 70});
}

inline reference::Bounded Exact(double value) {
  return {value};
}

template <typename Term>
reference::Bounded SumOver(int64_t count, const Term& term) {
  reference::Sum sum;
  for (int64_t index = 0; index < count; ++index) {
    sum.Add(term(index));
  }
  return sum.Total();
}

// Two units in the last place, and a result near the smallest normal float may be 0.
inline reference::Bounded Exponential(reference::Bounded exponent) {
  const double value = std::exp(exponent.value);
  const double error = value * (std::expm1(exponent.error) + 2 * reference::kUnitRoundoff);
  return reference::Rounded(value, error + 2 * std::numeric_limits<float>::min());
}

inline reference::Bounded Logarithm(reference::Bounded power) {
  return reference::Rounded(std::log(power.value), -std::log1p(-power.error / power.value));
}

// exp(scale * (score - the largest score)), of each score.
inline std::vector<reference::Bounded> SoftmaxTerms(const std::vector<double>& scores,
                                                    double scale) {
  std::vector<reference::Bounded> terms;
  terms.reserve(scores.size());
  const double top = scores.empty() ? 0 : std::ranges::max(scores);
  for (const double score : scores) {
    terms.push_back(Exponential(Exact(scale) * (Exact(score) - Exact(top))));
  }
  return terms;
}

}  // namespace tessera
