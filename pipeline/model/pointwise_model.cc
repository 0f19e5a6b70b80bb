#include "pipeline/model/pointwise_model.h"

#include <fmt/format.h>

#include <limits>
#include <string>
#include <utility>

#include "kernels/blocks/block_kernels.h"

namespace tessera {
namespace {

constexpr const char* kLogistic = "logistic";
constexpr const char* kSquaredError = "squared_error";

}  // namespace

PointwiseModel::PointwiseModel(const Scope& scope, const std::vector<ModelHead>& heads)
    : kernels_(scope.device.kernels()),
      parameters_(scope.parameters),
      head_count_(std::ssize(heads)),
      terms_(scope.device, heads.size() * sizeof(HeadTerm)),
      output_gradient_(scope.device, scope.max_rows * head_count_ * sizeof(float)),
      loss_(scope) {
  auto* term = terms_.host<HeadTerm>();
  for (const ModelHead& head : heads) {
    const bool is_logistic = head.loss == ModelHead::Loss::kLogistic;
    *term++ = {is_logistic ? HeadTerm::Loss::kLogistic : HeadTerm::Loss::kSquaredError,
               static_cast<float>(head.weight)};
  }
}

// Gathering and scattering units are collectives.
bool PointwiseModel::is_replayable() const {
  return !parameters_.layout().is_sharded();
}

ModelScores PointwiseModel::Score(const ModelBatch& batch, StreamHandle stream) {
  parameters_.BeginForward();
  return {.outputs = Forward(batch, /*is_training=*/false, stream)};
}

void PointwiseModel::Train(const ModelBatch& batch, Matrix pooled_gradient, StreamHandle stream) {
  const auto by_head = [&](const float* values) -> Matrix {
    // A Matrix has no read-only form.
    return {const_cast<float*>(values), batch.rows(), head_count_, head_count_};
  };
  const Matrix gradient = by_head(output_gradient_.data<float>());
  terms_.Upload(stream);
  parameters_.BeginForward();
  const float* outputs = Forward(batch, /*is_training=*/true, stream);
  kernels_.blocks().Run(HeadLosses{.outputs = by_head(outputs),
                                   .labels = by_head(batch.labels),
                                   .heads = terms_.device<HeadTerm>(),
                                   .weights = batch.loss_weights,
                                   .gradients = gradient,
                                   .losses = loss_.losses()},
                        stream);
  loss_.Total(batch.rows(), stream);
  parameters_.BeginBackward(stream);
  Backward(gradient, pooled_gradient, stream);
  parameters_.EndBackward(stream);
}

void SaveHeads(const std::vector<ModelHead>& heads, ModuleConfig& config) {
  std::vector<ModuleConfig> saved;
  for (const ModelHead& head : heads) {
    const bool is_logistic = head.loss == ModelHead::Loss::kLogistic;
    saved.emplace_back()
        .Set("name", head.name)
        .Set("loss", std::string(is_logistic ? kLogistic : kSquaredError))
        .Set("weight", head.weight);
  }
  config.Set("heads", std::move(saved));
}

std::vector<ModelHead> LoadHeads(const ModuleConfig& config) {
  std::vector<ModelHead> heads;
  for (const ModuleConfig& head : config.Configs("heads")) {
    const std::string& loss = head.Text("loss");
    if (loss != kLogistic && loss != kSquaredError) {
      throw ModuleError(fmt::format("the loss {:?} is unknown", loss));
    }
    heads.push_back(
        {head.Text("name"),
         loss == kLogistic ? ModelHead::Loss::kLogistic : ModelHead::Loss::kSquaredError,
         head.Number("weight", 0, std::numeric_limits<float>::max())});
  }
  if (heads.empty()) throw ModuleError("it has no heads");
  return heads;
}

}  // namespace tessera
