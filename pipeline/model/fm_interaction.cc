#include <fmt/format.h>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/interaction.h"

namespace tessera {
namespace {

constexpr LayerEnclosure kDeepFm = {"DeepFM", "dense_module"};

// The dense vector is copied in front of the embeddings, so that both halves read one matrix.
class BoundFmInteraction : public Interaction {
 public:
  BoundFmInteraction(const Scope& scope, const InteractionModule& module, const LayerModule& deep)
      : kernels_(scope.device.kernels()),
        deep_(deep.Bind(scope, /*with_input_gradient=*/true)),
        dim_(module.shape().dim),
        deep_width_(deep.outputs()),
        sums_(scope, 1),
        output_(scope, module.outputs()),
        pairs_gradient_(scope, deep.inputs()) {}

  int64_t leading_columns() const override { return dim_; }

  Matrix Forward(Matrix dense, Matrix pooled, StreamHandle stream) override {
    vectors_ = pooled;
    const Matrix output = output_.Rows(dense.rows);
    kernels_.CopyMatrix(dense, DensePart(pooled), /*accumulate=*/false, stream);
    kernels_.CopyMatrix(dense, DensePart(output), /*accumulate=*/false, stream);
    kernels_.CopyMatrix(deep_->Forward(pooled, stream), DeepPart(output), /*accumulate=*/false,
                        stream);
    kernels_.blocks().Run(
        FieldPairs{.input = pooled, .sums = sums_.Rows(dense.rows), .output = PairsPart(output)},
        stream);
    return output;
  }

  Matrix Backward(Matrix output_gradient, Matrix pooled_gradient, StreamHandle stream) override {
    const Matrix pairs_gradient = pairs_gradient_.Rows(vectors_.rows);
    kernels_.blocks().Run(FieldPairsBackward{.input = vectors_,
                                             .sums = sums_.Rows(vectors_.rows),
                                             .output_gradient = PairsPart(output_gradient),
                                             .input_gradient = pairs_gradient},
                          stream);
    deep_->Backward(DeepPart(output_gradient), pooled_gradient, stream);
    kernels_.CopyMatrix(pairs_gradient, pooled_gradient, /*accumulate=*/true, stream);
    kernels_.CopyMatrix(DensePart(output_gradient), DensePart(pooled_gradient),
                        /*accumulate=*/true, stream);
    return DensePart(pooled_gradient);
  }

 private:
  Matrix DensePart(const Matrix& matrix) const { return ColumnsOf(matrix, 0, dim_); }
  Matrix DeepPart(const Matrix& output) const { return ColumnsOf(output, dim_, deep_width_); }
  Matrix PairsPart(const Matrix& output) const { return ColumnsOf(output, dim_ + deep_width_, 1); }

  const Kernels& kernels_;
  std::unique_ptr<Layer> deep_;
  int64_t dim_;
  int64_t deep_width_;
  Activation sums_;
  Activation output_;
  Activation pairs_gradient_;
  Matrix vectors_;
};

class FmInteraction : public InteractionModule {
 public:
  static constexpr std::string_view kType = kFmInteractionType;

  FmInteraction(InteractionShape shape, const LayerPtr& deep)
      : InteractionModule(kType, shape, {{"deep_fm", deep}}), deep_(deep) {
    const int64_t width = (shape.features + 1) * shape.dim;
    if (deep->inputs() == width) return;
    throw ModuleError(
        fmt::format("its deep_fm takes {} columns, but is given {}", deep->inputs(), width));
  }

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    return std::make_shared<FmInteraction>(InteractionShape::Of(config),
                                           children.Get<LayerModule>("deep_fm"));
  }

  ModuleConfig Save() const { return SaveShape(); }

  int64_t outputs() const override { return shape().dim + deep_->outputs() + 1; }

  SampleCost cost() const override {
    return deep_->cost() + SampleCost::OfFloats(outputs() + 1) +
           SampleCost{.flops = static_cast<double>(6 * deep_->inputs())};
  }

  std::unique_ptr<Interaction> Bind(const Scope& scope) const override {
    return std::make_unique<BoundFmInteraction>(scope, *this, *deep_);
  }

  ColumnLabels Label(const ColumnLabels& vectors, AxisLabels& axes) const override {
    deep_->Label(vectors, axes);
    return {};
  }

 private:
  LayerPtr deep_;
};

}  // namespace

std::shared_ptr<const InteractionModule> NewFmInteraction(InteractionShape shape,
                                                          const LayerPtr& deep) {
  return std::make_shared<FmInteraction>(shape, kDeepFm.Around(deep));
}

void RegisterFmInteraction(ModuleRegistry& registry) {
  registry.Add<FmInteraction>();
  kDeepFm.Register(registry);
}

}  // namespace tessera
