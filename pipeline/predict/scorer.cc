#include "pipeline/predict/scorer.h"

#include <vector>

namespace tessera {

Scorer::Scorer(const ExportedModel& model, Device& device, int64_t max_rows, int threads)
    : device_(device),
      tables_(model, threads),
      parameters_(device, ParameterLayout(*model.tree().architecture())),
      model_(model.tree().architecture()->Bind(
          {device, parameters_, max_rows, model.operand_dtype()})),
      heads_(model.tree().architecture()->heads()),
      pooled_columns_(model_->leading_columns() + tables_.columns()),
      pooled_stride_(RoundUp(pooled_columns_, 16)),
      inputs_(device, *model.tree().architecture(), max_rows),
      pooled_(device, max_rows * pooled_stride_ * sizeof(float)),
      outputs_(device, max_rows * heads_.size() * sizeof(float), Memory::kStaging),
      stream_(device.NewStream(StreamRole::kCompute)) {
  for (const Parameter& parameter : parameters_.list()) {
    const std::vector<float> values = model.ReadParameter(parameter.name);
    RunAndWait(device_, *stream_, [&](StreamHandle handle) {
      device_.Copy(values.data(), parameters_.SliceOf(parameter).values,
                   values.size() * sizeof(float), handle);
    });
  }
}

std::span<const float> Scorer::Score(const Batch& batch) {
  const int64_t rows = batch.size;
  const size_t count = rows * heads_.size();
  inputs_.FillFeatures(batch);
  tables_.Pool(batch.sparse, {pooled_.host<float>() + model_->leading_columns(), rows,
                              tables_.columns(), pooled_stride_});
  RunAndWait(device_, *stream_, [&](StreamHandle handle) {
    inputs_.Upload(handle);
    pooled_.Upload(handle);
    const Matrix pooled = {pooled_.device<float>(), rows, pooled_columns_, pooled_stride_};
    const ModelScores scores = model_->Score(inputs_.With(pooled), handle);
    device_.Copy(scores.outputs, outputs_.data(), count * sizeof(float), handle);
  });
  return {outputs_.data<float>(), count};
}

}  // namespace tessera
