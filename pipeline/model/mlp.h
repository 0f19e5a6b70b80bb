#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "pipeline/model/projection.h"
#include "pipeline/model/scope.h"

namespace tessera {

// Linear layers with biases, each followed by a ReLU or not, with PyTorch's initial weights.
class Mlp {
 public:
  struct LayerSpec {
    Scope scope;  // The parent of its `weight` and `bias`.
    int64_t outputs = 0;
    bool relu = true;
  };

  Mlp(int64_t inputs, const std::vector<LayerSpec>& layers);

  Matrix Forward(Matrix input, StreamHandle stream);
  // Overwrites `output_gradient` too.
  void Backward(Matrix output_gradient, std::optional<Matrix> input_gradient, StreamHandle stream);

 private:
  struct Layer {
    Layer(const LayerSpec& spec, int64_t inputs, bool is_first);

    Projection projection;
    int64_t bias;
    bool relu;
    Buffer workspace;
    Activation input_gradient;  // Empty in the first layer, whose caller has one.
  };

  const Kernels& kernels_;
  Parameters& parameters_;
  std::vector<Layer> layers_;
};

}  // namespace tessera
