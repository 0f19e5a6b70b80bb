#include <optional>

#include "pipeline/model/graph/basic_blocks.h"

namespace tessera {
namespace {

class BoundLayerBlock : public BoundBlock {
 public:
  BoundLayerBlock(const Scope& scope, const LayerModule& layer, const BlockShape& output,
                  bool with_input_gradient)
      : kernels_(scope.device.kernels()),
        positions_(output.positions()),
        with_input_gradient_(with_input_gradient),
        layer_(layer.Bind(scope.WithRowsTimes(positions_), with_input_gradient)),
        output_(scope, positions_ > 1 ? output.columns() : 0,
                positions_ > 1 ? output.columns() : 0) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    const Matrix result = layer_->Forward(ByPosition(inputs.front().values), stream);
    if (positions_ == 1) return result;
    const Matrix output = output_.Rows(inputs.front().values.rows);
    kernels_.CopyMatrix(result, ByPosition(output), /*accumulate=*/false, stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    std::optional<Matrix> input_gradient;
    if (with_input_gradient_) input_gradient = ByPosition(input_gradients.front());
    layer_->Backward(ByPosition(output_gradient), input_gradient, stream);
  }

 private:
  // A row for each position of each sample.
  Matrix ByPosition(const Matrix& matrix) const {
    if (positions_ == 1) return matrix;
    const int64_t width = matrix.columns / positions_;
    return {matrix.data, matrix.rows * positions_, width, width};
  }

  const Kernels& kernels_;
  int64_t positions_;
  bool with_input_gradient_;
  std::unique_ptr<Layer> layer_;
  Activation output_;  // A sequence's, without the gaps that the layer leaves.
};

class LayerBlock : public BlockModule {
 public:
  static constexpr std::string_view kType = "LayerBlock";

  LayerBlock(const LayerPtr& layer, int64_t max_length)
      : BlockModule(kType, {BlockShape{layer->inputs(), max_length}},
                    {layer->outputs(), max_length}, {{"layer", layer}}),
        layer_(layer) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    return NewLayerBlock(children.Get<LayerModule>("layer"), BlockShape::Of(config).max_length);
  }

  ModuleConfig Save() const { return inputs().front().Save(); }
  bool Wraps(std::string_view /*child*/) const override { return true; }

  SampleCost cost() const override {
    const int64_t copied = output().is_sequence() ? output().columns() : 0;
    return layer_->cost() * output().positions() + SampleCost::OfFloats(copied);
  }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope, bool with_input_gradients) const override {
    return std::make_unique<BoundLayerBlock>(scope, *layer_, output(), with_input_gradients);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& axes) const override {
    return layer_->Label(inputs.front(), axes);
  }

 private:
  LayerPtr layer_;
};

}  // namespace

BlockPtr NewLayerBlock(const LayerPtr& layer, int64_t max_length) {
  return std::make_shared<LayerBlock>(layer, max_length);
}

void RegisterLayerBlock(ModuleRegistry& registry) {
  registry.Add<LayerBlock>();
}

}  // namespace tessera
