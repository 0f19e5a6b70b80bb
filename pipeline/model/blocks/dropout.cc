#include <fmt/format.h>

#include <utility>

#include "kernels/blocks/block_kernels.h"
#include "kernels/random.h"
#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/blocks/registration.h"
#include "pipeline/model/blocks/views.h"

namespace tessera {
namespace {

// The backward pass draws the same bits again, so no mask is kept.
class BoundDropout : public BoundBlock {
 public:
  BoundDropout(const Scope& scope, int64_t columns, double rate, uint64_t key)
      : kernels_(scope.device.kernels().blocks()),
        rate_(rate),
        key_(key),
        output_(scope, columns) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& pass,
                 StreamHandle stream) override {
    if (!pass.is_training) return inputs[0].values;
    pass_ = pass;
    const Matrix output = output_.Rows(inputs[0].values.rows);
    Drop(inputs[0].values, output, stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    Drop(output_gradient, input_gradients[0], stream);
  }

 private:
  void Drop(Matrix input, Matrix output, StreamHandle stream) const {
    kernels_.Run(DropValues{input, rate_, key_, pass_.step, pass_.first_sample, output}, stream);
  }

  const BlockKernels& kernels_;
  double rate_;
  uint64_t key_;
  GaplessActivation output_;
  BlockPass pass_;
};

class Dropout : public BlockModule {
 public:
  static constexpr std::string_view kType = "Dropout";

  Dropout(BlockShape input, double rate, std::string name)
      : BlockModule(kType, {input}, input), rate_(rate), name_(std::move(name)) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return NewDropout(BlockShape::Of(config), config.Number("p", 0, 1), config.Text("name"));
  }

  ModuleConfig Save() const { return output().Save().Set("p", rate_).Set("name", name_); }

  SampleCost cost() const override { return SampleCost::OfFloats(output().columns()); }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    return std::make_unique<BoundDropout>(scope, output().columns(), rate_,
                                          KeyOf(scope.seed, "dropout/" + name_));
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& /*axes*/) const override {
    return inputs[0];
  }

 private:
  double rate_;
  std::string name_;
};

}  // namespace

BlockPtr NewDropout(BlockShape input, double rate, std::string name) {
  const bool is_in_range = rate >= 0 && rate < 1;
  if (!is_in_range) {
    throw ModuleError(fmt::format(
        "its rate is {}. Give the share to drop, from 0 to below 1, such as 0.1", rate));
  }
  return std::make_shared<Dropout>(input, rate, std::move(name));
}

void RegisterDropout(ModuleRegistry& registry) {
  registry.Add<Dropout>();
}

}  // namespace tessera
