#pragma once

// Modules from one matrix to another, with TorchRec's names and PyTorch's initial weights.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pipeline/model/column_labels.h"
#include "pipeline/model/sample_cost.h"
#include "pipeline/model/scope.h"
#include "pipeline/model/trained_module.h"
#include "serializer/module_registry.h"

namespace tessera {

// Matrix libraries count in 32 bits.
inline constexpr int64_t kMaxMatrixElements = (int64_t{1} << 31) - 1;

// One place of a LayerModule, on a device.
class Layer {
 public:
  virtual ~Layer() = default;

  // The input and the result stay as they are until Backward.
  virtual Matrix Forward(Matrix input, StreamHandle stream) = 0;
  // Overwrites `output_gradient` too.
  virtual void Backward(Matrix output_gradient, std::optional<Matrix> input_gradient,
                        StreamHandle stream) = 0;
};

class LayerModule : public TrainedModule {
 public:
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }

  std::vector<ParameterSpec> parameters() const override { return {}; }
  virtual SampleCost cost() const = 0;
  // `with_input_gradient` tells whether Backward will be given one.
  virtual std::unique_ptr<Layer> Bind(const Scope& scope, bool with_input_gradient) const = 0;
  // Notes its parameters' labels, and returns those of its output.
  virtual ColumnLabels Label(const ColumnLabels& input, AxisLabels& axes) const = 0;

 protected:
  LayerModule(std::string_view type, int64_t inputs, int64_t outputs,
              std::vector<NamedModule> children = {})
      : TrainedModule(type, std::move(children)), inputs_(inputs), outputs_(outputs) {}

 private:
  int64_t inputs_;
  int64_t outputs_;
};

using LayerPtr = std::shared_ptr<const LayerModule>;

// All throw ModuleError if they are given what does not fit.

void CheckWeightCount(int64_t inputs, int64_t outputs);
LayerPtr NewLinear(int64_t inputs, int64_t outputs);
// A Linear, and then a ReLU.
LayerPtr NewPerceptron(const LayerPtr& linear);
LayerPtr NewSequential(const std::vector<LayerPtr>& layers);
// Linears that are each followed by a ReLU, and named 0, 2, 4 and so on, as they are in a
// torch.nn.Sequential that lists the ReLUs too.
LayerPtr NewReluSequential(const std::vector<LayerPtr>& linears);
// Perceptrons of these widths.
LayerPtr NewMlp(int64_t inputs, std::span<const int64_t> widths);
// The same, but that the last layer has no ReLU.
LayerPtr NewLinearEndedMlp(int64_t inputs, std::span<const int64_t> widths);
// DCN V2's: x <- x0 * (W V x + b) + x, `layers` times, where x0 is the input.
LayerPtr NewLowRankCrossNet(int64_t width, int64_t layers, int64_t rank);

// A type that computes what its one child does, and is there for its name.
struct LayerEnclosure {
  std::string_view type;
  std::string_view child;

  LayerPtr Around(const LayerPtr& layer) const;
  void Register(ModuleRegistry& registry) const;
};

void RegisterLinear(ModuleRegistry& registry);
void RegisterSequential(ModuleRegistry& registry);

}  // namespace tessera
