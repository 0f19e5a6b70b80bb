#pragma once

#include "pipeline/model/scope.h"

namespace tessera {

// One use of a parameter that is a vector, for kernels that overwrite its gradient.
class Bias {
 public:
  Bias(const Scope& scope, const Parameter& parameter);

  const float* Read(StreamHandle stream) const {
    return scope_.parameters.Read(parameter_, stream);
  }

  // The kernel that comes between these two writes this use's gradient.
  float* BeginGradient(StreamHandle stream) const;
  void EndGradient(StreamHandle stream) const;

 private:
  Scope scope_;
  const Parameter& parameter_;
  Buffer own_gradient_;  // Empty unless the parameter is shared.
};

}  // namespace tessera
