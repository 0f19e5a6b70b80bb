#include <fmt/format.h>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/blocks/registration.h"

namespace tessera {
namespace {

class BoundFactorizationMachine : public BoundBlock {
 public:
  BoundFactorizationMachine(const Scope& scope, int64_t width, int64_t outputs)
      : kernels_(scope.device.kernels().blocks()), sums_(scope, width), output_(scope, outputs) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    input_ = inputs[0].values;
    const Matrix output = output_.Rows(input_.rows);
    kernels_.Run(FieldPairs{input_, sums_.Rows(input_.rows), output}, stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    kernels_.Run(
        FieldPairsBackward{input_, sums_.Rows(input_.rows), output_gradient, input_gradients[0]},
        stream);
  }

 private:
  const BlockKernels& kernels_;
  Activation sums_;
  Activation output_;
  Matrix input_;
};

class FactorizationMachine : public BlockModule {
 public:
  static constexpr std::string_view kType = "FactorizationMachine";

  FactorizationMachine(int64_t fields, int64_t width, bool elementwise)
      : BlockModule(kType, {BlockShape{fields * width}}, {elementwise ? width : 1}),
        fields_(fields),
        width_(width),
        elementwise_(elementwise) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    const int64_t width = config.Count("width", 1, kMaxBlockColumns);
    return NewFactorizationMachine(config.Count("fields", 1, kMaxBlockColumns / width), width,
                                   config.Flag("elementwise"));
  }

  ModuleConfig Save() const {
    return ModuleConfig()
        .SetCount("fields", fields_)
        .SetCount("width", width_)
        .Set("elementwise", elementwise_);
  }

  SampleCost cost() const override { return SampleCost::OfFloats(width_ + output().width); }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    return std::make_unique<BoundFactorizationMachine>(scope, width_, output().width);
  }

 private:
  int64_t fields_;
  int64_t width_;
  bool elementwise_;
};

}  // namespace

BlockPtr NewFactorizationMachine(int64_t fields, int64_t width, bool elementwise) {
  if (fields < 2) {
    throw ModuleError(fmt::format(
        "it multiplies pairs of vectors, but is given {}. Give it two or more", fields));
  }
  return std::make_shared<FactorizationMachine>(fields, width, elementwise);
}

void RegisterFactorizationMachine(ModuleRegistry& registry) {
  registry.Add<FactorizationMachine>();
}

}  // namespace tessera
