#pragma once

#include <cstdint>

#include "pipeline/model/scope.h"

namespace tessera {

// Room for a loss of each sample, and their way into Parameters::loss().
class LossSum {
 public:
  explicit LossSum(const Scope& scope)
      : kernels_(scope.device.kernels()),
        total_(scope.parameters.loss()),
        losses_(scope, 1),
        workspace_(scope.device, kernels_.BiasWorkspaceBytes(scope.max_rows, 1)) {}

  float* losses() const { return losses_.Rows(0).data; }

  void Total(int64_t rows, StreamHandle stream) const {
    const Matrix losses = losses_.Rows(rows);
    kernels_.AddBiasBackward(losses, losses, /*relu=*/false, total_, workspace_.data(), stream);
  }

 private:
  const Kernels& kernels_;
  float* total_;
  Activation losses_;
  Buffer workspace_;
};

}  // namespace tessera
