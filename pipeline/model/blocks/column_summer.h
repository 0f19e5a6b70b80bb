#pragma once

#include <cstdint>

#include "pipeline/model/bias.h"
#include "pipeline/model/scope.h"

namespace tessera {

// For parameters whose gradient is a sum over the batch of at most `columns` terms a row.
class ColumnSummer {
 public:
  ColumnSummer(const Scope& scope, int64_t columns)
      : kernels_(scope.device.kernels()),
        workspace_(scope.device, kernels_.BiasWorkspaceBytes(scope.max_rows, columns)) {}

  void Sum(Matrix terms, float* sums, StreamHandle stream) const {
    kernels_.AddBiasBackward(terms, {}, /*relu=*/false, sums, workspace_.data(), stream);
  }

  void SetGradient(const Bias& parameter, Matrix terms, StreamHandle stream) const {
    Sum(terms, parameter.BeginGradient(stream), stream);
    parameter.EndGradient(stream);
  }

 private:
  const Kernels& kernels_;
  Buffer workspace_;
};

}  // namespace tessera
