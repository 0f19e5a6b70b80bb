#include "pipeline/model/mlp.h"

#include <cmath>

namespace tessera {
namespace {

Initializer LinearInitializer(int64_t inputs) {
  return {Initializer::Kind::kUniform, 1 / std::sqrt(static_cast<double>(inputs))};
}

}  // namespace

Mlp::Layer::Layer(const LayerSpec& spec, int64_t inputs, bool is_first)
    : projection(spec.scope.Child("weight"), inputs, spec.outputs, LinearInitializer(inputs)),
      bias(spec.scope.Child("bias").AddParameter({spec.outputs}, LinearInitializer(inputs))),
      relu(spec.relu),
      workspace(spec.scope.device,
                spec.scope.device.kernels().BiasWorkspaceBytes(spec.scope.max_rows, spec.outputs)),
      input_gradient(spec.scope, is_first ? 0 : inputs) {}

Mlp::Mlp(int64_t inputs, const std::vector<LayerSpec>& layers)
    : kernels_(layers.front().scope.device.kernels()),
      parameters_(layers.front().scope.parameters) {
  for (const LayerSpec& layer : layers) {
    layers_.emplace_back(layer, inputs, layers_.empty());
    inputs = layer.outputs;
  }
}

Matrix Mlp::Forward(Matrix input, StreamHandle stream) {
  for (Layer& layer : layers_) {
    input = layer.projection.Forward(input, stream);
    kernels_.AddBias(input, parameters_.values(layer.bias), layer.relu, stream);
  }
  return input;
}

void Mlp::Backward(Matrix output_gradient, std::optional<Matrix> input_gradient,
                   StreamHandle stream) {
  Matrix gradient = output_gradient;
  for (size_t index = layers_.size(); index-- > 0;) {
    Layer& layer = layers_[index];
    kernels_.AddBiasBackward(gradient, layer.projection.output(), layer.relu,
                             parameters_.gradients(layer.bias), layer.workspace.data(), stream);
    std::optional<Projection::InputGradient> target;
    if (index > 0) {
      target = {layer.input_gradient.Rows(gradient.rows)};
    } else if (input_gradient) {
      target = {*input_gradient};
    }
    layer.projection.Backward(gradient, target, stream);
    if (target) gradient = target->matrix;
  }
}

}  // namespace tessera
