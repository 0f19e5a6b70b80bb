#include <fmt/format.h>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/bias.h"
#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/blocks/column_summer.h"
#include "pipeline/model/blocks/registration.h"
#include "pipeline/model/blocks/views.h"

namespace tessera {
namespace {

constexpr int kWeight = 0;
constexpr int kBias = 1;
// A constant row, such as padding, is divided by the root of epsilon alone.
constexpr double kSmallestEpsilon = 1e-20;

class BoundLayerNorm : public BoundBlock {
 public:
  BoundLayerNorm(const Scope& scope, const BlockModule& module, double epsilon,
                 bool with_input_gradient)
      : kernels_(scope.device.kernels().blocks()),
        shape_(module.output()),
        epsilon_(static_cast<float>(epsilon)),
        with_input_gradient_(with_input_gradient),
        weight_(scope, scope.ParameterOf(module, kWeight)),
        bias_(scope, scope.ParameterOf(module, kBias)),
        output_(scope, shape_.columns()),
        weight_terms_(scope.WithRowsTimes(shape_.positions()), shape_.width),
        summer_(scope.WithRowsTimes(shape_.positions()), shape_.width) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    input_ = RowPerPosition(inputs[0].values, shape_);
    const Matrix output = output_.Rows(inputs[0].values.rows);
    kernels_.Run(NormalizeRows{input_, weight_.Read(stream), bias_.Read(stream), epsilon_,
                               RowPerPosition(output, shape_)},
                 stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    NormalizeRowsBackward backward = {.input = input_,
                                      .weight = weight_.Read(stream),
                                      .epsilon = epsilon_,
                                      .output_gradient = RowPerPosition(output_gradient, shape_),
                                      .weight_terms = weight_terms_.Rows(input_.rows)};
    if (with_input_gradient_) backward.input_gradient = RowPerPosition(input_gradients[0], shape_);
    kernels_.Run(backward, stream);
    summer_.SetGradient(weight_, backward.weight_terms, stream);
    summer_.SetGradient(bias_, backward.output_gradient, stream);
  }

 private:
  const BlockKernels& kernels_;
  BlockShape shape_;
  float epsilon_;
  bool with_input_gradient_;
  Bias weight_;
  Bias bias_;
  GaplessActivation output_;
  GaplessActivation weight_terms_;
  ColumnSummer summer_;
  Matrix input_;
};

class LayerNorm : public BlockModule {
 public:
  static constexpr std::string_view kType = "LayerNorm";

  LayerNorm(BlockShape input, double epsilon)
      : BlockModule(kType, {input}, input), epsilon_(epsilon) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return NewLayerNorm(BlockShape::Of(config), config.Number("eps", kSmallestEpsilon, 1));
  }

  ModuleConfig Save() const { return output().Save().Set("eps", epsilon_); }

  std::vector<ParameterSpec> parameters() const override {
    return {{"weight", {output().width}, {Initializer::Kind::kConstant, 1}},
            {"bias", {output().width}, {Initializer::Kind::kConstant, 0}}};
  }

  SampleCost cost() const override { return SampleCost::OfFloats(2 * output().columns()); }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope, bool with_input_gradients) const override {
    return std::make_unique<BoundLayerNorm>(scope, *this, epsilon_, with_input_gradients);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& axes) const override {
    for (const int parameter : {kWeight, kBias}) {
      axes.try_emplace({this, parameter}, std::vector<ColumnLabels>{inputs[0]});
    }
    return inputs[0];
  }

 private:
  double epsilon_;
};

}  // namespace

BlockPtr NewLayerNorm(BlockShape input, double epsilon) {
  const bool is_in_range = epsilon >= kSmallestEpsilon && epsilon <= 1;
  if (!is_in_range) {
    throw ModuleError(fmt::format("its epsilon is {}. Give one from {} to 1, such as 1e-5", epsilon,
                                  kSmallestEpsilon));
  }
  if (input.width < 2) {
    throw ModuleError(fmt::format(
        "its input is {}, and normalizing one number leaves nothing of it. Give it a wider input",
        input.ToString()));
  }
  return std::make_shared<LayerNorm>(input, epsilon);
}

void RegisterLayerNorm(ModuleRegistry& registry) {
  registry.Add<LayerNorm>();
}

}  // namespace tessera
