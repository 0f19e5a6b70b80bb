#include <fmt/format.h>

#include <cmath>

#include "pipeline/model/bias.h"
#include "pipeline/model/layer.h"
#include "pipeline/model/projection.h"

namespace tessera {
namespace {

constexpr int kWeight = 0;
constexpr int kBias = 1;

class BoundLinear : public Layer {
 public:
  BoundLinear(const Scope& scope, const LayerModule& linear, bool relu)
      : kernels_(scope.device.kernels()),
        projection_(scope, scope.ParameterOf(linear, kWeight)),
        bias_(scope, scope.ParameterOf(linear, kBias)),
        relu_(relu),
        workspace_(scope.device, kernels_.BiasWorkspaceBytes(scope.max_rows, linear.outputs())) {}

  Matrix Forward(Matrix input, StreamHandle stream) override {
    const Matrix output = projection_.Forward(input, stream);
    kernels_.AddBias(output, bias_.Read(stream), relu_, stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::optional<Matrix> input_gradient,
                StreamHandle stream) override {
    kernels_.AddBiasBackward(output_gradient, projection_.output(), relu_,
                             bias_.BeginGradient(stream), workspace_.data(), stream);
    bias_.EndGradient(stream);
    std::optional<Projection::InputGradient> target;
    if (input_gradient) target = {*input_gradient};
    projection_.Backward(output_gradient, target, stream);
  }

 private:
  const Kernels& kernels_;
  Projection projection_;
  Bias bias_;
  bool relu_;
  Buffer workspace_;
};

class Linear : public LayerModule {
 public:
  static constexpr std::string_view kType = "Linear";

  Linear(int64_t inputs, int64_t outputs) : LayerModule(kType, inputs, outputs) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    const int64_t inputs = config.Count("in_features", 1, kMaxMatrixElements);
    return NewLinear(inputs, config.Count("out_features", 1, kMaxMatrixElements / inputs));
  }

  ModuleConfig Save() const {
    return ModuleConfig().SetCount("in_features", inputs()).SetCount("out_features", outputs());
  }

  std::vector<ParameterSpec> parameters() const override {
    const Initializer uniform = {Initializer::Kind::kUniform,
                                 1 / std::sqrt(static_cast<double>(inputs()))};
    return {{"weight", {outputs(), inputs()}, uniform}, {"bias", {outputs()}, uniform}};
  }

  SampleCost cost() const override {
    return SampleCost::OfProduct(inputs(), outputs()) + SampleCost::OfFloats(inputs());
  }

  std::unique_ptr<Layer> Bind(const Scope& scope, bool /*with_input_gradient*/) const override {
    return std::make_unique<BoundLinear>(scope, *this, /*relu=*/false);
  }

  ColumnLabels Label(const ColumnLabels& input, AxisLabels& axes) const override {
    axes.try_emplace({this, kWeight}, std::vector<ColumnLabels>{{}, input});
    return {};
  }
};

class Perceptron : public LayerModule {
 public:
  static constexpr std::string_view kType = "Perceptron";

  explicit Perceptron(const LayerPtr& linear)
      : LayerModule(kType, linear->inputs(), linear->outputs(), {{"_linear", linear}}),
        linear_(ModuleChildren(children()).Get<Linear>("_linear")) {}

  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return NewPerceptron(children.Get<LayerModule>("_linear"));
  }

  SampleCost cost() const override { return linear_->cost(); }

  std::unique_ptr<Layer> Bind(const Scope& scope, bool /*with_input_gradient*/) const override {
    return std::make_unique<BoundLinear>(scope, *linear_, /*relu=*/true);
  }

  ColumnLabels Label(const ColumnLabels& input, AxisLabels& axes) const override {
    return linear_->Label(input, axes);
  }

 private:
  std::shared_ptr<const Linear> linear_;
};

}  // namespace

void CheckWeightCount(int64_t inputs, int64_t outputs) {
  if (outputs <= kMaxMatrixElements / inputs) return;
  throw ModuleError(
      fmt::format("a layer from {} to {} values has more than 2^31 weights. Make it "
                  "narrower, or use fewer features.",
                  inputs, outputs));
}

LayerPtr NewLinear(int64_t inputs, int64_t outputs) {
  CheckWeightCount(inputs, outputs);
  return std::make_shared<Linear>(inputs, outputs);
}

LayerPtr NewPerceptron(const LayerPtr& linear) {
  return std::make_shared<Perceptron>(linear);
}

void RegisterLinear(ModuleRegistry& registry) {
  registry.Add<Linear>();
  registry.Add<Perceptron>();
}

}  // namespace tessera
