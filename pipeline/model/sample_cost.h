#pragma once

#include <cstdint>

namespace tessera {

// What training takes for each sample of a rank's batch, apart from the model's inputs.
struct SampleCost {
  double activations = 0;  // Floats, with their gradients.
  double operands = 0;     // The inputs and output gradients of matrix products, which bf16 copies.
  double flops = 0;        // Forward and backward.

  // A multiplication and an addition, in each of three products.
  static SampleCost OfProduct(int64_t inputs, int64_t outputs) {
    const auto in = static_cast<double>(inputs);
    const auto out = static_cast<double>(outputs);
    return {.activations = out, .operands = in + out, .flops = 6 * in * out};
  }

  static SampleCost OfFloats(int64_t count) { return {.activations = static_cast<double>(count)}; }

  SampleCost& operator+=(const SampleCost& other) { return *this = *this + other; }

  SampleCost operator+(const SampleCost& other) const {
    return {activations + other.activations, operands + other.operands, flops + other.flops};
  }

  SampleCost operator*(int64_t times) const {
    const auto factor = static_cast<double>(times);
    return {activations * factor, operands * factor, flops * factor};
  }
};

}  // namespace tessera
