#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/bias.h"
#include "pipeline/model/blocks/attention.h"
#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/blocks/column_summer.h"
#include "pipeline/model/blocks/registration.h"
#include "pipeline/model/blocks/views.h"
#include "pipeline/model/layer.h"
#include "pipeline/model/projection.h"

namespace tessera {
namespace {

constexpr int kInWeight = 0;
constexpr int kInBias = 1;
constexpr int kOutWeight = 2;
constexpr int kOutBias = 3;
constexpr int kPositions = 4;

// As in BERT. An Embedding's deviation of 1 would drown the rows of a table.
constexpr double kPositionDeviation = 0.02;

// Trained vectors that are added to a sequence, position by position.
class BoundPositions {
 public:
  BoundPositions(const Scope& scope, const Parameter& parameter)
      : kernels_(scope.device.kernels().blocks()),
        vectors_(scope, parameter),
        output_(scope, parameter.size()),
        summer_(scope, parameter.size()) {}

  Matrix Forward(const SequenceBatch& batch, Matrix input, StreamHandle stream) {
    const Matrix output = output_.Rows(batch.samples);
    kernels_.Run(CopySequences{batch, VectorsInRows(input, batch.width), vectors_.Read(stream),
                               VectorsInRows(output, batch.width)},
                 stream);
    return output;
  }

  void Backward(Matrix gradient, StreamHandle stream) {
    summer_.SetGradient(vectors_, gradient, stream);
  }

 private:
  const BlockKernels& kernels_;
  Bias vectors_;
  GaplessActivation output_;
  ColumnSummer summer_;
};

class BoundSelfAttention : public BoundBlock {
 public:
  // `by_position` is `scope` with a row for each position.
  BoundSelfAttention(const Scope& scope, const Scope& by_position, const BlockModule& module,
                     const SelfAttentionOptions& options)
      : device_(scope.device),
        kernels_(scope.device.kernels()),
        shape_(module.output()),
        options_(options),
        in_projection_(by_position, scope.ParameterOf(module, kInWeight)),
        in_bias_(scope, scope.ParameterOf(module, kInBias)),
        projected_gradient_(by_position, 3 * shape_.width),
        attention_(by_position, options.heads, shape_.max_length, /*softmax=*/true),
        mixed_(by_position, shape_.width),
        mixed_gradient_(by_position, shape_.width),
        out_projection_(by_position, scope.ParameterOf(module, kOutWeight)),
        out_bias_(scope, scope.ParameterOf(module, kOutBias)),
        output_(scope, shape_.columns()),
        summer_(by_position, 3 * shape_.width) {
    if (options.positions) positions_.emplace(scope, scope.ParameterOf(module, kPositions));
  }

  Matrix Forward(std::span<const BlockInput> inputs, const BlockPass& /*pass*/,
                 StreamHandle stream) override {
    const SequenceBatch batch = BatchOf(inputs[0], shape_);
    Matrix input = inputs[0].values;
    if (positions_) input = positions_->Forward(batch, input, stream);
    const Matrix projected = in_projection_.Forward(RowPerPosition(input, shape_), stream);
    kernels_.AddBias(projected, in_bias_.Read(stream), /*relu=*/false, stream);

    const Matrix mixed = mixed_.Rows(projected.rows);
    const AttentionPairs pairs = {.samples = batch.samples,
                                  .heads = options_.heads,
                                  .queries = batch.extent,
                                  .keys = batch.extent,
                                  .width = shape_.width / options_.heads,
                                  .causal = options_.causal};
    attention_.Forward(pairs, ThirdsOf(projected), VectorsAsRows(mixed, shape_.max_length), stream);
    const Matrix result = out_projection_.Forward(mixed, stream);
    kernels_.AddBias(result, out_bias_.Read(stream), /*relu=*/false, stream);

    const Matrix output = output_.Rows(batch.samples);
    if (options_.residual) kernels_.CopyMatrix(input, output, /*accumulate=*/false, stream);
    kernels_.blocks().Run(CopySequences{.batch = batch,
                                        .source = VectorsAsRows(result, shape_.max_length),
                                        .target = VectorsInRows(output, shape_.width),
                                        .accumulate = options_.residual},
                          stream);
    return output;
  }

  void Backward(Matrix output_gradient, std::span<const Matrix> input_gradients,
                StreamHandle stream) override {
    const Matrix gradient = RowPerPosition(output_gradient, shape_);
    const Matrix mixed_gradient = mixed_gradient_.Rows(gradient.rows);
    summer_.SetGradient(out_bias_, gradient, stream);
    out_projection_.Backward(gradient, Projection::InputGradient{mixed_gradient}, stream);

    const Matrix projected_gradient = projected_gradient_.Rows(gradient.rows);
    attention_.Backward(VectorsAsRows(mixed_gradient, shape_.max_length),
                        ThirdsOf(projected_gradient), stream);
    SetInBiasGradient(projected_gradient, stream);

    const Matrix input_gradient = RowPerPosition(input_gradients[0], shape_);
    if (options_.residual) kernels_.CopyMatrix(gradient, input_gradient, false, stream);
    in_projection_.Backward(projected_gradient,
                            Projection::InputGradient{input_gradient, options_.residual}, stream);
    if (positions_) positions_->Backward(input_gradients[0], stream);
  }

 private:
  DotAttention::Operands ThirdsOf(Matrix projected) const {
    const auto [width, length] = shape_;
    return {VectorsAsRows(projected, length), VectorsAsRows(projected, length, width),
            VectorsAsRows(projected, length, 2 * width)};
  }

  // The softmax cancels the keys' bias, so its gradient is 0. A sum would give rounding errors,
  // which Adam scales up to whole steps that differ with the number of workers.
  void SetInBiasGradient(Matrix projected_gradient, StreamHandle stream) {
    float* sums = in_bias_.BeginGradient(stream);
    summer_.Sum(projected_gradient, sums, stream);
    device_.Zero(sums + shape_.width, shape_.width * sizeof(float), stream);
    in_bias_.EndGradient(stream);
  }

  Device& device_;
  const Kernels& kernels_;
  BlockShape shape_;
  SelfAttentionOptions options_;
  std::optional<BoundPositions> positions_;
  Projection in_projection_;
  Bias in_bias_;
  Activation projected_gradient_;
  DotAttention attention_;
  Activation mixed_;
  Activation mixed_gradient_;
  Projection out_projection_;
  Bias out_bias_;
  GaplessActivation output_;
  ColumnSummer summer_;
};

class SelfAttention : public BlockModule {
 public:
  static constexpr std::string_view kType = "SelfAttention";

  SelfAttention(BlockShape sequence, const SelfAttentionOptions& options)
      : BlockModule(kType, {sequence}, sequence), options_(options) {}

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return NewSelfAttention(BlockShape::Of(config),
                            {.heads = config.Count("num_heads", 1, kMaxBlockColumns),
                             .causal = config.Flag("causal"),
                             .positions = config.Flag("positions"),
                             .residual = config.Flag("residual")});
  }

  ModuleConfig Save() const {
    return output()
        .Save()
        .SetCount("num_heads", options_.heads)
        .Set("causal", options_.causal)
        .Set("positions", options_.positions)
        .Set("residual", options_.residual);
  }

  std::vector<ParameterSpec> parameters() const override {
    const auto [width, length] = output();
    const auto fan = static_cast<double>(width);
    const Initializer xavier = {Initializer::Kind::kUniform, std::sqrt(6 / (fan + 3 * fan))};
    const Initializer linear = {Initializer::Kind::kUniform, 1 / std::sqrt(fan)};
    const Initializer zeros = {Initializer::Kind::kConstant, 0};
    std::vector<ParameterSpec> specs = {{"in_proj_weight", {3 * width, width}, xavier},
                                        {"in_proj_bias", {3 * width}, zeros},
                                        {"out_proj.weight", {width, width}, linear},
                                        {"out_proj.bias", {width}, zeros}};
    if (options_.positions) {
      specs.push_back(
          {"positions", {length, width}, {Initializer::Kind::kNormal, kPositionDeviation}});
    }
    return specs;
  }

  SampleCost cost() const override {
    const auto [width, length] = output();
    const SampleCost position = SampleCost::OfProduct(width, 3 * width) +
                                SampleCost::OfProduct(width, width) +
                                SampleCost::OfFloats((options_.positions ? 7 : 6) * width);
    return position * length +
           DotAttention::CostOf(options_.heads * length * length, width / options_.heads);
  }

  std::unique_ptr<BoundBlock> Bind(const Scope& scope,
                                   bool /*with_input_gradients*/) const override {
    return std::make_unique<BoundSelfAttention>(scope, scope.WithRowsTimes(output().max_length),
                                                *this, options_);
  }

  ColumnLabels Label(std::span<const ColumnLabels> inputs, AxisLabels& axes) const override {
    const ColumnLabels& labels = inputs[0];
    axes.try_emplace({this, kInWeight}, std::vector<ColumnLabels>{{}, labels});
    axes.try_emplace({this, kOutWeight}, std::vector<ColumnLabels>{labels, {}});
    axes.try_emplace({this, kOutBias}, std::vector<ColumnLabels>{labels});
    if (options_.positions) {
      axes.try_emplace({this, kPositions}, std::vector<ColumnLabels>{{}, labels});
    }
    return labels;
  }

 private:
  SelfAttentionOptions options_;
};

}  // namespace

BlockPtr NewSelfAttention(BlockShape sequence, const SelfAttentionOptions& options) {
  RequireSequence(sequence, "input");
  const auto [width, length] = sequence;
  if (options.heads < 1 || width % options.heads != 0) {
    throw ModuleError(fmt::format("it has {} heads for {}. Give a number that divides {}",
                                  options.heads, sequence.ToString(), width));
  }
  if (width > kMaxMatrixElements / 3 / width ||
      length > kMaxBlockColumns / options.heads / length) {
    throw ModuleError(fmt::format(
        "{} is too large for attention with {} heads. Truncate it further, or narrow it",
        sequence.ToString(), options.heads));
  }
  return std::make_shared<SelfAttention>(sequence, options);
}

void RegisterSelfAttention(ModuleRegistry& registry) {
  registry.Add<SelfAttention>();
}

}  // namespace tessera
