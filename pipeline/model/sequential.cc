#include <fmt/format.h>

#include "pipeline/model/layer.h"

namespace tessera {
namespace {

constexpr LayerEnclosure kMlp = {"MLP", "_mlp"};
constexpr std::string_view kReluSequentialType = "ReluSequential";

class BoundSequential : public Layer {
 public:
  BoundSequential(const Scope& scope, const std::vector<LayerPtr>& modules,
                  bool with_input_gradient) {
    for (const LayerPtr& module : modules) {
      if (!layers_.empty()) gradients_.emplace_back(scope, module->inputs());
      layers_.push_back(module->Bind(scope, with_input_gradient || !layers_.empty()));
    }
  }

  Matrix Forward(Matrix input, StreamHandle stream) override {
    for (const auto& layer : layers_) {
      input = layer->Forward(input, stream);
    }
    return input;
  }

  void Backward(Matrix gradient, std::optional<Matrix> input_gradient,
                StreamHandle stream) override {
    for (size_t index = layers_.size() - 1; index > 0; --index) {
      const Matrix earlier = gradients_[index - 1].Rows(gradient.rows);
      layers_[index]->Backward(gradient, earlier, stream);
      gradient = earlier;
    }
    layers_.front()->Backward(gradient, input_gradient, stream);
  }

 private:
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<Activation> gradients_;  // Between each layer and the next.
};

class Sequential : public LayerModule {
 public:
  static constexpr std::string_view kType = "Sequential";

  explicit Sequential(const std::vector<LayerPtr>& layers)
      : LayerModule(kType, layers.front()->inputs(), layers.back()->outputs(), Numbered(layers)),
        layers_(layers) {}

  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return NewSequential(children.All<LayerModule>());
  }

  SampleCost cost() const override {
    SampleCost cost;
    for (const LayerPtr& layer : layers_) {
      cost += layer->cost();
    }
    return cost;
  }

  std::unique_ptr<Layer> Bind(const Scope& scope, bool with_input_gradient) const override {
    return std::make_unique<BoundSequential>(scope, layers_, with_input_gradient);
  }

  ColumnLabels Label(const ColumnLabels& input, AxisLabels& axes) const override {
    ColumnLabels labels = input;
    for (const LayerPtr& layer : layers_) {
      labels = layer->Label(labels, axes);
    }
    return labels;
  }

 private:
  std::vector<LayerPtr> layers_;
};

// It computes what `layer` does, whose parameters are those of its children.
class Enclosed : public LayerModule {
 public:
  Enclosed(std::string_view type, std::vector<NamedModule> children, LayerPtr layer)
      : LayerModule(type, layer->inputs(), layer->outputs(), std::move(children)),
        layer_(std::move(layer)) {}

  SampleCost cost() const override { return layer_->cost(); }

  std::unique_ptr<Layer> Bind(const Scope& scope, bool with_input_gradient) const override {
    return layer_->Bind(scope, with_input_gradient);
  }

  ColumnLabels Label(const ColumnLabels& input, AxisLabels& axes) const override {
    return layer_->Label(input, axes);
  }

 private:
  LayerPtr layer_;
};

}  // namespace

LayerPtr NewSequential(const std::vector<LayerPtr>& layers) {
  if (layers.empty()) throw ModuleError("it has no layers");
  for (size_t index = 1; index < layers.size(); ++index) {
    if (layers[index]->inputs() == layers[index - 1]->outputs()) continue;
    throw ModuleError(fmt::format("its layer {} takes {} columns, but is given {}", index,
                                  layers[index]->inputs(), layers[index - 1]->outputs()));
  }
  return std::make_shared<Sequential>(layers);
}

LayerPtr NewReluSequential(const std::vector<LayerPtr>& linears) {
  std::vector<NamedModule> children;
  std::vector<LayerPtr> perceptrons;
  for (const LayerPtr& linear : linears) {
    children.push_back({std::to_string(2 * perceptrons.size()), linear});
    perceptrons.push_back(NewPerceptron(linear));
  }
  return std::make_shared<Enclosed>(kReluSequentialType, std::move(children),
                                    NewSequential(perceptrons));
}

LayerPtr NewMlp(int64_t inputs, std::span<const int64_t> widths) {
  std::vector<LayerPtr> layers;
  for (const int64_t width : widths) {
    layers.push_back(NewPerceptron(NewLinear(inputs, width)));
    inputs = width;
  }
  return kMlp.Around(NewSequential(layers));
}

LayerPtr NewLinearEndedMlp(int64_t inputs, std::span<const int64_t> widths) {
  const std::span hidden = widths.first(widths.size() - 1);
  if (hidden.empty()) return NewLinear(inputs, widths.back());
  return NewSequential({NewMlp(inputs, hidden), NewLinear(hidden.back(), widths.back())});
}

LayerPtr LayerEnclosure::Around(const LayerPtr& layer) const {
  return std::make_shared<Enclosed>(type, std::vector<NamedModule>{{std::string(child), layer}},
                                    layer);
}

void LayerEnclosure::Register(ModuleRegistry& registry) const {
  const auto rebuild = [enclosure = *this](const ModuleConfig&, const ModuleChildren& children) {
    return enclosure.Around(children.Get<LayerModule>(enclosure.child));
  };
  registry.Add(type, {.rebuild = rebuild});
}

void RegisterSequential(ModuleRegistry& registry) {
  registry.Add<Sequential>();
  kMlp.Register(registry);
  const auto rebuild = [](const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return NewReluSequential(children.All<LayerModule>());
  };
  registry.Add(kReluSequentialType, {.rebuild = rebuild});
}

}  // namespace tessera
