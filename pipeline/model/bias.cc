#include "pipeline/model/bias.h"

namespace tessera {

Bias::Bias(const Scope& scope, const Parameter& parameter)
    : scope_(scope),
      parameter_(parameter),
      own_gradient_(scope.device, parameter.is_shared() ? parameter.size() * sizeof(float) : 0) {}

float* Bias::BeginGradient(StreamHandle stream) const {
  if (parameter_.is_shared()) return own_gradient_.data<float>();
  return scope_.parameters.Gradient(parameter_, stream);
}

void Bias::EndGradient(StreamHandle stream) const {
  if (!parameter_.is_shared()) return;
  const int64_t size = parameter_.size();
  scope_.device.kernels().CopyMatrix(
      {own_gradient_.data<float>(), 1, size, size},
      {scope_.parameters.Gradient(parameter_, stream), 1, size, size}, /*accumulate=*/true, stream);
}

}  // namespace tessera
