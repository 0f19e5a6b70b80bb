#include "pipeline/predict/scorer.h"

#include <algorithm>
#include <vector>

namespace tessera {

Scorer::Scorer(const ExportedModel& model, Device& device, int64_t max_rows, int threads)
    : device_(device),
      tables_(model, threads),
      parameters_(device, ParameterLayout(*model.tree().architecture())),
      model_(model.tree().architecture()->Bind(
          {device, parameters_, max_rows, model.operand_dtype()})),
      dense_columns_(model.tree().architecture()->dense_features()),
      pooled_columns_(model_->leading_columns() + tables_.columns()),
      pooled_stride_(RoundUp(pooled_columns_, 16)),
      dense_(device, max_rows * dense_columns_ * sizeof(float)),
      pooled_(device, max_rows * pooled_stride_ * sizeof(float)),
      logits_(device, max_rows * sizeof(float), Memory::kStaging),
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
  std::ranges::copy(batch.dense, dense_.host<float>());
  tables_.Pool(batch.sparse, {pooled_.host<float>() + model_->leading_columns(), rows,
                              tables_.columns(), pooled_stride_});
  RunAndWait(device_, *stream_, [&](StreamHandle handle) {
    dense_.Upload(handle);
    pooled_.Upload(handle);
    const float* logits =
        model_->Forward({dense_.device<float>(), rows, dense_columns_, dense_columns_},
                        {pooled_.device<float>(), rows, pooled_columns_, pooled_stride_}, handle);
    device_.Copy(logits, logits_.data(), rows * sizeof(float), handle);
  });
  return {logits_.data<float>(), static_cast<size_t>(rows)};
}

}  // namespace tessera
