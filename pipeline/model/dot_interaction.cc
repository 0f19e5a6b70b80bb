#include <algorithm>

#include "pipeline/model/interaction.h"

namespace tessera {
namespace {

class BoundDotInteraction : public Interaction {
 public:
  BoundDotInteraction(const Scope& scope, const InteractionModule& module)
      : kernels_(scope.device.kernels()),
        output_(scope, module.outputs()),
        dense_gradient_(scope, module.shape().dim) {}

  int64_t leading_columns() const override { return 0; }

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
  Activation output_;
  Activation dense_gradient_;
  InteractionInputs inputs_;
};

class DotInteraction : public InteractionModule {
 public:
  static constexpr std::string_view kType = "InteractionArch";

  explicit DotInteraction(InteractionShape shape) : InteractionModule(kType, shape) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return NewDotInteraction(InteractionShape::Of(config));
  }

  ModuleConfig Save() const { return SaveShape(); }

  int64_t outputs() const override {
    return shape().dim + shape().features * (shape().features + 1) / 2;
  }

  SampleCost cost() const override {
    const int64_t pairs = outputs() - shape().dim;
    return {.activations = static_cast<double>(outputs() + shape().dim),
            .flops = static_cast<double>(6 * pairs * shape().dim)};
  }

  std::unique_ptr<Interaction> Bind(const Scope& scope) const override {
    return std::make_unique<BoundDotInteraction>(scope, *this);
  }

  ColumnLabels Label(const ColumnLabels& vectors, AxisLabels& /*axes*/) const override {
    ColumnLabels labels = {vectors.front()};
    for (size_t left = 0; left < vectors.size(); ++left) {
      for (size_t right = left + 1; right < vectors.size(); ++right) {
        const auto [first, second] = std::minmax(vectors[left].label, vectors[right].label);
        labels.push_back({std::string(first).append(" x ").append(second)});
      }
    }
    return labels;
  }
};

}  // namespace

std::shared_ptr<const InteractionModule> NewDotInteraction(InteractionShape shape) {
  return std::make_shared<DotInteraction>(shape);
}

void RegisterDotInteraction(ModuleRegistry& registry) {
  registry.Add<DotInteraction>();
}

}  // namespace tessera
