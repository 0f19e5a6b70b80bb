#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/blocks/attention.h"
#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/blocks/registration.h"
#include "pipeline/model/blocks/views.h"
#include "pipeline/model/layer.h"
#include "pipeline/model/projection.h"

namespace tessera {
namespace {

constexpr int kTarget = 0;
constexpr int kSequence = 1;
// The vectors that MatchTarget makes of each position.
constexpr int64_t kMatchParts = 4;

AttentionPairs PairsOf(const SequenceBatch& batch) {
  return {.samples = batch.samples, .keys = batch.extent, .width = batch.width};
}

class BoundDotTargetAttention : public BoundBlock {
 public:
  BoundDotTargetAttention(const Scope& scope, BlockShape shape, bool softmax)
      : shape_(shape),
        attention_(scope, 1, shape.max_length, softmax),
        output_(scope, shape.width) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    const SequenceBatch batch = BatchOf(inputs[kSequence], shape_);
    const Matrix output = output_.Rows(batch.samples);
    attention_.Forward(PairsOf(batch), OperandsOf(inputs[kTarget].values, inputs[kSequence].values),
                       VectorsInRows(output, shape_.width), stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    attention_.Backward(VectorsInRows(output_gradient, shape_.width),
                        OperandsOf(input_gradients[kTarget], input_gradients[kSequence]), stream);
  }

 private:
  DotAttention::Operands OperandsOf(Matrix target, Matrix sequence) const {
    const PaddedVectors vectors = VectorsInRows(sequence, shape_.width);
    return {VectorsInRows(target, shape_.width), vectors, vectors};
  }

  BlockShape shape_;
  DotAttention attention_;
  Activation output_;
};

class BoundMlpTargetAttention : public BoundBlock {
 public:
  BoundMlpTargetAttention(const Scope& scope, const BlockModule& module, const LayerModule& mlp,
                          bool softmax)
      : kernels_(scope.device.kernels().blocks()),
        shape_(module.inputs()[kSequence]),
        matches_(scope.WithRowsTimes(shape_.max_length), mlp.inputs()),
        match_gradient_(scope.WithRowsTimes(shape_.max_length), mlp.inputs()),
        mlp_(mlp.Bind(scope.WithRowsTimes(shape_.max_length), /*with_input_gradient=*/true)),
        hidden_gradient_(scope.WithRowsTimes(shape_.max_length), mlp.outputs()),
        score_(scope.WithRowsTimes(shape_.max_length), scope.ParameterOf(module, 0)),
        mixer_(scope, 1, shape_.max_length, softmax),
        output_(scope, shape_.width) {}

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    const int64_t length = shape_.max_length;
    const SequenceBatch batch = BatchOf(inputs[kSequence], shape_);
    const Matrix matches = matches_.Rows(batch.samples * length);
    match_ = {batch, inputs[kTarget].values, VectorsInRows(inputs[kSequence].values, shape_.width),
              VectorsAsRows(matches, length)};
    kernels_.Run(match_, stream);
    const Matrix scores = score_.Forward(mlp_->Forward(matches, stream), stream);
    const Matrix output = output_.Rows(batch.samples);
    mixer_.Forward(PairsOf(batch), {scores.data, batch.samples, length, length}, match_.sequence,
                   VectorsInRows(output, shape_.width), stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    const int64_t rows = output_gradient.rows * shape_.max_length;
    const PaddedVectors sequence_gradient = VectorsInRows(input_gradients[kSequence], shape_.width);
    const Matrix score_gradient =
        mixer_.Backward(VectorsInRows(output_gradient, shape_.width), sequence_gradient, stream);
    const Matrix hidden_gradient = hidden_gradient_.Rows(rows);
    score_.Backward({score_gradient.data, rows, 1, 1}, Projection::InputGradient{hidden_gradient},
                    stream);
    const Matrix match_gradient = match_gradient_.Rows(rows);
    mlp_->Backward(hidden_gradient, match_gradient, stream);
    kernels_.Run(MatchTargetBackward{match_.batch, match_.target, match_.sequence,
                                     VectorsAsRows(match_gradient, shape_.max_length),
                                     input_gradients[kTarget], sequence_gradient},
                 stream);
  }

 private:
  const BlockKernels& kernels_;
  BlockShape shape_;
  Activation matches_;
  Activation match_gradient_;
  std::unique_ptr<Layer> mlp_;
  Activation hidden_gradient_;
  Projection score_;
  ScoreMixer mixer_;
  Activation output_;
  MatchTarget match_;
};

class TargetAttention : public BlockModule {
 public:
  static constexpr std::string_view kType = "TargetAttention";

  // Without an MLP, it scores by dot products.
  TargetAttention(BlockShape sequence, LayerPtr mlp, bool softmax)
      : BlockModule(kType, {BlockShape{sequence.width}, sequence}, {sequence.width},
                    mlp ? std::vector<NamedModule>{{"mlp", mlp}} : std::vector<NamedModule>()),
        mlp_(std::move(mlp)),
        softmax_(softmax) {
    RequireSequence(sequence, "second input");
    if (mlp_ && mlp_->inputs() != kMatchParts * sequence.width) {
      throw ModuleError(fmt::format("its MLP takes {} columns, but is given {}", mlp_->inputs(),
                                    kMatchParts * sequence.width));
    }
  }

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    const LayerPtr mlp = children.list().empty() ? nullptr : children.Get<LayerModule>("mlp");
    return std::make_shared<TargetAttention>(BlockShape::Of(config), mlp, config.Flag("softmax"));
  }

  ModuleConfig Save() const { return inputs()[kSequence].Save().Set("softmax", softmax_); }

  // A softmax would cancel a bias, and an optimizer would then follow its gradient's rounding.
  std::vector<ParameterSpec> parameters() const override {
    if (!mlp_) return {};
    const double bound = 1 / std::sqrt(static_cast<double>(mlp_->outputs()));
    return {{"score.weight", {1, mlp_->outputs()}, {Initializer::Kind::kUniform, bound}}};
  }

  SampleCost cost() const override {
    const auto [width, length] = inputs()[kSequence];
    const SampleCost result = SampleCost::OfFloats(width);
    if (!mlp_) return result + DotAttention::CostOf(length, width);
    const SampleCost position = SampleCost::OfFloats(mlp_->inputs() + mlp_->outputs()) +
                                mlp_->cost() + SampleCost::OfProduct(mlp_->outputs(), 1);
    return result + position * length + ScoreMixer::CostOf(length, width);
  }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    if (mlp_) return std::make_unique<BoundMlpTargetAttention>(scope, *this, *mlp_, softmax_);
    return std::make_unique<BoundDotTargetAttention>(scope, inputs()[kSequence], softmax_);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& axes) const override {
    ColumnLabels matches;
    for (int64_t part = 0; part < kMatchParts; ++part) {
      for (const ColumnLabel& run : inputs[kSequence]) {
        matches.push_back({fmt::format("{} {}", part, run.label), run.width});
      }
    }
    if (mlp_) mlp_->Label(matches, axes);
    return inputs[kSequence];
  }

 private:
  LayerPtr mlp_;
  bool softmax_;
};

}  // namespace

BlockPtr NewTargetAttention(BlockShape target, BlockShape sequence, std::span<const int64_t> widths,
                            bool softmax) {
  RequireVector(target, "target");
  RequireSequence(sequence, "second input");
  if (target.width != sequence.width) {
    throw ModuleError(
        fmt::format("its target is {}, but its sequence is {}. Give both one width, such as by a "
                    "`linear` block",
                    target.ToString(), sequence.ToString()));
  }
  const LayerPtr mlp = widths.empty() ? nullptr : NewMlp(kMatchParts * sequence.width, widths);
  return std::make_shared<TargetAttention>(sequence, mlp, softmax);
}

void RegisterTargetAttention(ModuleRegistry& registry) {
  registry.Add<TargetAttention>();
}

}  // namespace tessera
