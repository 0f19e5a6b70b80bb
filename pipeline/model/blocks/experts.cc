#include <fmt/format.h>

#include <optional>
#include <utility>

#include "pipeline/model/blocks/attention.h"
#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/blocks/registration.h"
#include "pipeline/model/blocks/views.h"
#include "pipeline/model/layer.h"
#include "pipeline/model/module_dict.h"

namespace tessera {
namespace {

constexpr int64_t kMaxExperts = 1024;

void CheckExperts(int64_t experts, int64_t width) {
  if (experts < 2 || experts > kMaxExperts) {
    throw ModuleError(
        fmt::format("it has {} experts to mix. Give it from 2 to {}", experts, kMaxExperts));
  }
  if (width > kMaxBlockColumns / experts) {
    throw ModuleError(
        fmt::format("its {} experts of width {} are too large. Narrow them", experts, width));
  }
}

SampleCost CostWithoutInputGradient(const LayerModule& layer) {
  return layer.cost() + SampleCost::OfFloats(-layer.inputs());
}

// Attention over the experts' outputs, with a layer's outputs as the scores.
class Gating {
 public:
  Gating(const Scope& scope, const LayerModule& gate, int64_t width, bool with_input_gradient)
      : kernels_(scope.device.kernels()),
        experts_(gate.outputs()),
        width_(width),
        gate_(gate.Bind(scope, with_input_gradient)),
        stack_(scope, experts_ * width),
        stack_gradient_(scope, experts_ * width),
        mixer_(scope, 1, experts_, /*softmax=*/true),
        output_(scope, width) {}

  // Comes before Forward, for each expert.
  void Take(int64_t expert, Matrix output, StreamHandle stream) {
    kernels_.CopyMatrix(output, ColumnsOf(stack_.Rows(output.rows), expert * width_, width_),
                        /*accumulate=*/false, stream);
  }

  Matrix Forward(Matrix input, StreamHandle stream) {
    const Matrix output = output_.Rows(input.rows);
    mixer_.Forward({.samples = input.rows, .keys = {experts_}, .width = width_},
                   gate_->Forward(input, stream), VectorsInRows(stack_.Rows(input.rows), width_),
                   VectorsInRows(output, width_), stream);
    return output;
  }

  void Backward(Matrix gradient, std::optional<Matrix> input_gradient, StreamHandle stream) {
    const Matrix score_gradient =
        mixer_.Backward(VectorsInRows(gradient, width_),
                        VectorsInRows(stack_gradient_.Rows(gradient.rows), width_), stream);
    gate_->Backward(score_gradient, input_gradient, stream);
  }

  // After Backward.
  Matrix GradientOf(int64_t expert, int64_t rows) const {
    return ColumnsOf(stack_gradient_.Rows(rows), expert * width_, width_);
  }

  static SampleCost CostOf(const LayerModule& gate, int64_t width) {
    return CostWithoutInputGradient(gate) + SampleCost::OfFloats((2 * gate.outputs() + 1) * width) +
           ScoreMixer::CostOf(gate.outputs(), width);
  }

 private:
  const Kernels& kernels_;
  int64_t experts_;
  int64_t width_;
  std::unique_ptr<Layer> gate_;
  Activation stack_;
  Activation stack_gradient_;
  ScoreMixer mixer_;
  Activation output_;
};

class BoundGate : public BoundBlock {
 public:
  BoundGate(const Scope& scope, const LayerModule& gate, int64_t width)
      : kernels_(scope.device.kernels()),
        gating_(scope, gate, width, /*with_input_gradient=*/true) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    for (int64_t expert = 0; expert + 1 < std::ssize(inputs); ++expert) {
      gating_.Take(expert, inputs[expert + 1].values, stream);
    }
    return gating_.Forward(inputs[0].values, stream);
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    gating_.Backward(output_gradient, input_gradients[0], stream);
    for (int64_t expert = 0; expert + 1 < std::ssize(input_gradients); ++expert) {
      kernels_.CopyMatrix(gating_.GradientOf(expert, output_gradient.rows),
                          input_gradients[expert + 1], /*accumulate=*/false, stream);
    }
  }

 private:
  const Kernels& kernels_;
  Gating gating_;
};

class BoundMixtureOfExperts : public BoundBlock {
 public:
  BoundMixtureOfExperts(const Scope& scope, const std::vector<LayerPtr>& experts,
                        const LayerModule& gate, bool with_input_gradient)
      : kernels_(scope.device.kernels()),
        gating_(scope, gate, experts.front()->outputs(), with_input_gradient) {
    for (const LayerPtr& expert : experts) {
      experts_.push_back(expert->Bind(scope, with_input_gradient));
    }
    if (with_input_gradient) expert_input_gradient_.emplace(scope, gate.inputs());
  }

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    for (int64_t expert = 0; expert < std::ssize(experts_); ++expert) {
      gating_.Take(expert, experts_[expert]->Forward(inputs[0].values, stream), stream);
    }
    return gating_.Forward(inputs[0].values, stream);
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    const int64_t rows = output_gradient.rows;
    std::optional<Matrix> total;
    std::optional<Matrix> part;
    if (expert_input_gradient_) {
      total = input_gradients[0];
      part = expert_input_gradient_->Rows(rows);
    }
    gating_.Backward(output_gradient, total, stream);
    for (int64_t expert = std::ssize(experts_) - 1; expert >= 0; --expert) {
      experts_[expert]->Backward(gating_.GradientOf(expert, rows), part, stream);
      if (part) kernels_.CopyMatrix(*part, input_gradients[0], /*accumulate=*/true, stream);
    }
  }

 private:
  const Kernels& kernels_;
  std::vector<std::unique_ptr<Layer>> experts_;
  Gating gating_;
  std::optional<Activation> expert_input_gradient_;
};

class Gate : public BlockModule {
 public:
  static constexpr std::string_view kType = "Gate";

  Gate(LayerPtr gate, int64_t width)
      : BlockModule(kType, InputsOf(*gate, width), {width}, {{"gate", gate}}),
        gate_(std::move(gate)) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    return std::make_shared<Gate>(children.Get<LayerModule>("gate"),
                                  config.Count("width", 1, kMaxBlockColumns));
  }

  ModuleConfig Save() const { return ModuleConfig().SetCount("width", output().width); }

  SampleCost cost() const override { return Gating::CostOf(*gate_, output().width); }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    return std::make_unique<BoundGate>(scope, *gate_, output().width);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& axes) const override {
    gate_->Label(inputs[0], axes);
    return inputs[1];
  }

 private:
  static std::vector<BlockShape> InputsOf(const LayerModule& gate, int64_t width) {
    CheckExperts(gate.outputs(), width);
    std::vector<BlockShape> inputs(1 + gate.outputs(), BlockShape{width});
    inputs[0] = {gate.inputs()};
    return inputs;
  }

  LayerPtr gate_;
};

class MixtureOfExperts : public BlockModule {
 public:
  static constexpr std::string_view kType = "MixtureOfExperts";

  MixtureOfExperts(const std::shared_ptr<const ModuleDict>& experts, LayerPtr gate)
      : BlockModule(kType, {BlockShape{gate->inputs()}},
                    OutputOf(experts->All<LayerModule>(), *gate),
                    {{"experts", experts}, {"gate", gate}}),
        experts_(experts->All<LayerModule>()),
        gate_(std::move(gate)) {}

  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return std::make_shared<MixtureOfExperts>(children.Get<ModuleDict>("experts"),
                                              children.Get<LayerModule>("gate"));
  }

  SampleCost cost() const override {
    SampleCost total =
        Gating::CostOf(*gate_, output().width) + SampleCost::OfFloats(gate_->inputs());
    for (const LayerPtr& expert : experts_) {
      total += CostWithoutInputGradient(*expert);
    }
    return total;
  }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope, bool with_input_gradients) const override {
    return std::make_unique<BoundMixtureOfExperts>(scope, experts_, *gate_, with_input_gradients);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& axes) const override {
    for (const LayerPtr& expert : experts_) {
      expert->Label(inputs[0], axes);
    }
    gate_->Label(inputs[0], axes);
    return {};
  }

 private:
  static BlockShape OutputOf(const std::vector<LayerPtr>& experts, const LayerModule& gate) {
    if (std::ssize(experts) != gate.outputs()) {
      throw ModuleError(
          fmt::format("its gate weighs {} experts, but it has {}", gate.outputs(), experts.size()));
    }
    const int64_t width = experts.front()->outputs();
    CheckExperts(gate.outputs(), width);
    for (const LayerPtr& expert : experts) {
      if (expert->inputs() == gate.inputs() && expert->outputs() == width) continue;
      throw ModuleError(fmt::format("an expert goes from {} columns to {}, not from {} to {}",
                                    expert->inputs(), expert->outputs(), gate.inputs(), width));
    }
    return {width};
  }

  std::vector<LayerPtr> experts_;
  LayerPtr gate_;
};

}  // namespace

BlockPtr NewGate(std::span<const BlockShape> inputs) {
  if (inputs.size() < 3) {
    throw ModuleError(fmt::format(
        "it has {} inputs. Give it the vector that chooses, and then two or more experts",
        inputs.size()));
  }
  RequireVector(inputs[0], "first input");
  for (const BlockShape& expert : inputs.subspan(1)) {
    RequireVector(expert, "expert");
    if (expert == inputs[1]) continue;
    throw ModuleError(fmt::format("its experts are {} and {}. Give them one width",
                                  inputs[1].ToString(), expert.ToString()));
  }
  return std::make_shared<Gate>(NewLinear(inputs[0].width, std::ssize(inputs) - 1),
                                inputs[1].width);
}

BlockPtr NewMixtureOfExperts(BlockShape input, int64_t experts, std::span<const int64_t> widths) {
  RequireVector(input, "input");
  if (widths.empty()) throw ModuleError("its experts have no layers. Give it `widths`");
  CheckExperts(experts, widths.back());
  std::vector<LayerPtr> mlps(experts);
  for (LayerPtr& mlp : mlps) {
    mlp = NewMlp(input.width, widths);
  }
  return std::make_shared<MixtureOfExperts>(std::make_shared<ModuleDict>(Numbered(mlps)),
                                            NewLinear(input.width, experts));
}

void RegisterExperts(ModuleRegistry& registry) {
  registry.Add<Gate>();
  registry.Add<MixtureOfExperts>();
}

}  // namespace tessera
