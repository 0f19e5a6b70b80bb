#include "pipeline/model/graph/basic_blocks.h"

#include <string>
#include <vector>

#include "pipeline/model/interaction.h"

namespace tessera {
namespace {

constexpr int64_t kMaxAddends = int64_t{1} << 20;

class BoundDotBlock : public BoundBlock {
 public:
  BoundDotBlock(const Scope& scope, const InteractionModule& interaction)
      : kernels_(scope.device.kernels()),
        interaction_(interaction.Bind(scope)),
        dim_(interaction.shape().dim) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    const Matrix& vectors = inputs.front().values;
    return interaction_->Forward(First(vectors), Others(vectors), stream);
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    const Matrix& gradient = input_gradients.front();
    kernels_.CopyMatrix(interaction_->Backward(output_gradient, Others(gradient), stream),
                        First(gradient), /*accumulate=*/false, stream);
  }

 private:
  Matrix First(const Matrix& all) const { return ColumnsOf(all, 0, dim_); }
  Matrix Others(const Matrix& all) const { return ColumnsOf(all, dim_, all.columns - dim_); }

  const Kernels& kernels_;
  std::unique_ptr<Interaction> interaction_;
  int64_t dim_;
};

// One label for each vector: that of its first columns. Empty if a label spans two vectors.
ColumnLabels VectorLabels(const ColumnLabels& columns, int64_t dim) {
  ColumnLabels vectors;
  int64_t filled = 0;
  for (const ColumnLabel& run : columns) {
    if (filled == 0) vectors.push_back({run.label, dim});
    if (filled + run.width > dim) return {};
    filled = (filled + run.width) % dim;
  }
  return vectors;
}

class DotBlock : public BlockModule {
 public:
  static constexpr std::string_view kType = "DotBlock";

  explicit DotBlock(const std::shared_ptr<const InteractionModule>& interaction)
      : BlockModule(kType,
                    {BlockShape{(interaction->shape().features + 1) * interaction->shape().dim}},
                    {interaction->outputs()}),
        interaction_(interaction) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return NewDotBlock(config.Count("vectors", 2, kMaxBlockColumns),
                       config.Count("dim", 1, kMaxBlockColumns));
  }

  ModuleConfig Save() const {
    const InteractionShape& shape = interaction_->shape();
    return ModuleConfig().SetCount("vectors", shape.features + 1).SetCount("dim", shape.dim);
  }

  SampleCost cost() const override { return interaction_->cost(); }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    return std::make_unique<BoundDotBlock>(scope, *interaction_);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& axes) const override {
    const ColumnLabels vectors = VectorLabels(inputs.front(), interaction_->shape().dim);
    return vectors.empty() ? vectors : interaction_->Label(vectors, axes);
  }

 private:
  std::shared_ptr<const InteractionModule> interaction_;
};

class BoundSum : public BoundBlock {
 public:
  BoundSum(const Scope& scope, const BlockModule& module)
      : kernels_(scope.device.kernels()),
        sum_(scope, module.inputs().size() > 1 ? module.output().columns() : 0) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    if (inputs.size() == 1) return inputs.front().values;
    const Matrix sum = sum_.Rows(inputs.front().values.rows);
    for (size_t index = 0; index < inputs.size(); ++index) {
      kernels_.CopyMatrix(inputs[index].values, sum, /*accumulate=*/index > 0, stream);
    }
    return sum;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    for (const Matrix& gradient : input_gradients) {
      kernels_.CopyMatrix(output_gradient, gradient, /*accumulate=*/false, stream);
    }
  }

 private:
  const Kernels& kernels_;
  Activation sum_;
};

// Of one input, the sum is that input.
class SumBlock : public BlockModule {
 public:
  static constexpr std::string_view kType = "SumBlock";

  SumBlock(BlockShape shape, int64_t inputs)
      : BlockModule(kType, std::vector<BlockShape>(inputs, shape), shape) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return NewAddBlock(BlockShape::Of(config), config.Count("inputs", 1, kMaxAddends));
  }

  ModuleConfig Save() const { return output().Save().SetCount("inputs", std::ssize(inputs())); }

  SampleCost cost() const override {
    return SampleCost::OfFloats(inputs().size() > 1 ? output().columns() : 0);
  }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    return std::make_unique<BoundSum>(scope, *this);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& /*axes*/) const override {
    return inputs.front();
  }
};

}  // namespace

BlockPtr NewDotBlock(int64_t vectors, int64_t dim) {
  return std::make_shared<DotBlock>(NewDotInteraction({vectors - 1, dim}));
}

BlockPtr NewConcatBlock(BlockShape shape) {
  return NewAddBlock(shape, 1);
}

BlockPtr NewAddBlock(BlockShape shape, int64_t inputs) {
  return std::make_shared<SumBlock>(shape, inputs);
}

void RegisterBasicBlocks(ModuleRegistry& registry) {
  RegisterLayerBlock(registry);
  registry.Add<DotBlock>();
  registry.Add<SumBlock>();
}

}  // namespace tessera
