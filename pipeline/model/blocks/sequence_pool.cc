#include <algorithm>
#include <array>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/blocks/registration.h"
#include "pipeline/model/blocks/views.h"

namespace tessera {
namespace {

// In the order of PositionPooling.
constexpr std::array<std::string_view, 3> kModes = {"sum", "mean", "last"};

class BoundSequencePool : public BoundBlock {
 public:
  BoundSequencePool(const Scope& scope, BlockShape shape, PositionPooling pooling)
      : kernels_(scope.device.kernels().blocks()),
        shape_(shape),
        pooling_(pooling),
        output_(scope, shape.width) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    batch_ = BatchOf(inputs[0], shape_);
    const Matrix output = output_.Rows(batch_.samples);
    kernels_.Run(
        PoolPositions{batch_, pooling_, VectorsInRows(inputs[0].values, shape_.width), output},
        stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    kernels_.Run(PoolPositionsBackward{batch_, pooling_, output_gradient,
                                       VectorsInRows(input_gradients[0], shape_.width)},
                 stream);
  }

 private:
  const BlockKernels& kernels_;
  BlockShape shape_;
  PositionPooling pooling_;
  Activation output_;
  SequenceBatch batch_;
};

class SequencePool : public BlockModule {
 public:
  static constexpr std::string_view kType = "SequencePool";

  SequencePool(BlockShape sequence, PositionPooling pooling)
      : BlockModule(kType, {sequence}, {sequence.width}), pooling_(pooling) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    const auto* const mode = std::ranges::find(kModes, config.Text("mode"));
    if (mode == kModes.end()) throw ModuleError("its mode is none of sum, mean and last");
    return NewSequencePool(BlockShape::Of(config),
                           static_cast<PositionPooling>(mode - kModes.begin()));
  }

  ModuleConfig Save() const {
    return inputs()[0].Save().Set("mode", std::string(kModes[static_cast<size_t>(pooling_)]));
  }

  SampleCost cost() const override { return SampleCost::OfFloats(output().width); }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    return std::make_unique<BoundSequencePool>(scope, inputs()[0], pooling_);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& /*axes*/) const override {
    return inputs[0];
  }

 private:
  PositionPooling pooling_;
};

}  // namespace

BlockPtr NewSequencePool(BlockShape sequence, PositionPooling pooling) {
  RequireSequence(sequence, "input");
  return std::make_shared<SequencePool>(sequence, pooling);
}

void RegisterSequencePool(ModuleRegistry& registry) {
  registry.Add<SequencePool>();
}

}  // namespace tessera
