#include <cmath>
#include <ranges>
#include <string>
#include <vector>

#include "pipeline/model/interaction.h"
#include "pipeline/model/projection.h"

namespace tessera {
namespace {

Initializer XavierNormal(int64_t width, int64_t rank) {
  return {Initializer::Kind::kNormal, std::sqrt(2 / static_cast<double>(width + rank))};
}

struct CrossLayer {
  CrossLayer(const Scope& scope, const std::string& index, int64_t width, int64_t rank)
      : down(scope.Child("V_kernels").Child(index), width, rank, XavierNormal(width, rank)),
        up(scope.Child("W_kernels").Child(index), rank, width, XavierNormal(width, rank)),
        bias(scope.Child("bias").Child(index).AddParameter({width},
                                                           {Initializer::Kind::kConstant, 0})),
        output(scope, width) {}

  Projection down;
  Projection up;
  int64_t bias;
  Activation output;
};

// The dense vector is copied in front of the embeddings, so that x0 is the pooled matrix itself.
class CrossNetwork : public Interaction {
 public:
  CrossNetwork(const Scope& scope, int64_t features, int64_t dim, int64_t layers, int64_t rank)
      : device_(scope.device),
        parameters_(scope.parameters),
        dim_(dim),
        width_((features + 1) * dim),
        low_rank_gradient_(scope, rank),
        workspace_(device_, device_.kernels().BiasWorkspaceBytes(scope.max_rows, width_)) {
    for (int64_t layer = 0; layer < layers; ++layer) {
      layers_.emplace_back(scope, std::to_string(layer), width_, rank);
    }
  }

  int64_t leading_columns() const override { return dim_; }
  int64_t outputs() const override { return width_; }

  Matrix Forward(Matrix dense, Matrix pooled, StreamHandle stream) override {
    const Kernels& kernels = device_.kernels();
    first_ = pooled;
    kernels.CopyMatrix(dense, ColumnsOf(first_, 0, dim_), /*accumulate=*/false, stream);
    Matrix previous = first_;
    for (CrossLayer& layer : layers_) {
      const Matrix product = layer.up.Forward(layer.down.Forward(previous, stream), stream);
      const Matrix output = layer.output.Rows(first_.rows);
      kernels.Cross(first_, product, parameters_.values(layer.bias), previous, output, stream);
      previous = output;
    }
    return previous;
  }

  // `gradient` belongs to each layer's output in turn, and at last to the first layer's input.
  Matrix Backward(Matrix gradient, Matrix pooled_gradient, StreamHandle stream) override {
    const Kernels& kernels = device_.kernels();
    const Matrix low_rank_gradient = low_rank_gradient_.Rows(gradient.rows);
    device_.Zero(pooled_gradient.data, gradient.rows * pooled_gradient.stride * sizeof(float),
                 stream);
    for (CrossLayer& layer : std::views::reverse(layers_)) {
      const Matrix product = layer.up.output();
      kernels.CrossBackward(first_, product, parameters_.values(layer.bias), gradient,
                            pooled_gradient, parameters_.gradients(layer.bias), workspace_.data(),
                            stream);
      layer.up.Backward(product, {{low_rank_gradient}}, stream);
      layer.down.Backward(low_rank_gradient, {{.matrix = gradient, .accumulate = true}}, stream);
    }
    kernels.CopyMatrix(gradient, pooled_gradient, /*accumulate=*/true, stream);
    return ColumnsOf(pooled_gradient, 0, dim_);
  }

 private:
  Device& device_;
  Parameters& parameters_;
  int64_t dim_;
  int64_t width_;
  std::vector<CrossLayer> layers_;
  Activation low_rank_gradient_;
  Buffer workspace_;
  Matrix first_;
};

}  // namespace

std::unique_ptr<Interaction> NewCrossNetwork(const Scope& scope, int64_t features, int64_t dim,
                                             int64_t layers, int64_t rank) {
  return std::make_unique<CrossNetwork>(scope, features, dim, layers, rank);
}

}  // namespace tessera
