#pragma once

// The arithmetic of trained id weights, on the host and on the device.

#include <cmath>
#include <cstdint>

#include "kernels/host_device.h"
#include "kernels/operands.h"

namespace tessera {

// A processor at its present parameters. Each weight depends on just one of them.
class WeightFunction {
 public:
  TESSERA_HOST_DEVICE explicit WeightFunction(const Processor& processor)
      : parameters_(processor.parameters),
        decays_(processor.kind == ProcessorKind::kTimeDecay),
        rate_(decays_ ? expf(parameters_[0]) : 0.0F) {}

  // The index of the parameter on which this input's weight depends.
  TESSERA_HOST_DEVICE int32_t ParameterOf(float input) const {
    return decays_ ? 0 : static_cast<int32_t>(input);
  }

  TESSERA_HOST_DEVICE float Weight(float input) const {
    return decays_ ? expf(-rate_ * input) : parameters_[ParameterOf(input)];
  }

  // The weight's derivative by that parameter.
  TESSERA_HOST_DEVICE float Slope(float input) const {
    if (!decays_) return 1.0F;
    const float weight = Weight(input);
    // The exponent may have overflowed, and zero times that is not a number.
    return weight == 0.0F ? 0.0F : -rate_ * input * weight;
  }

 private:
  const float* parameters_;
  bool decays_;
  float rate_;
};

}  // namespace tessera
