#include "pipeline/model/interaction.h"

namespace tessera {
namespace {

class DotInteraction : public Interaction {
 public:
  DotInteraction(const Scope& scope, int64_t features, int64_t dim)
      : kernels_(scope.device.kernels()),
        outputs_(dim + features * (features + 1) / 2),
        output_(scope, outputs_),
        dense_gradient_(scope, dim) {}

  int64_t leading_columns() const override { return 0; }
  int64_t outputs() const override { return outputs_; }

  Matrix Forward(Matrix dense, Matrix pooled, StreamHandle stream) override {
    inputs_ = {dense, pooled};
    kernels_.Interact(inputs_, output_.Rows(dense.rows), stream);
    return output_.Rows(dense.rows);
  }

  Matrix Backward(Matrix output_gradient, Matrix pooled_gradient, StreamHandle stream) override {
    const InteractionInputs gradients = {dense_gradient_.Rows(output_gradient.rows),
                                         pooled_gradient};
    kernels_.InteractBackward(inputs_, output_gradient, gradients, stream);
    return gradients.dense;
  }

 private:
  const Kernels& kernels_;
  int64_t outputs_;
  Activation output_;
  Activation dense_gradient_;
  InteractionInputs inputs_;
};

}  // namespace

std::unique_ptr<Interaction> NewDotInteraction(const Scope& scope, int64_t features, int64_t dim) {
  return std::make_unique<DotInteraction>(scope, features, dim);
}

}  // namespace tessera
