#include "pipeline/train/model_inputs.h"

#include <algorithm>

#include "pipeline/model/item_keys.h"

namespace tessera {
namespace {

std::vector<size_t> SequencesOf(const Architecture& model) {
  const auto features = model.embeddings().features();
  std::vector<size_t> sequences;
  for (size_t index = 0; index < features.size(); ++index) {
    if (features[index].max_length > 0) sequences.push_back(index);
  }
  return sequences;
}

}  // namespace

ModelInputs::ModelInputs(Device& device, const Architecture& model, int64_t max_rows)
    : max_rows_(max_rows),
      dense_columns_(model.dense_features()),
      sequences_(SequencesOf(model)),
      item_features_(model.item_features()),
      dense_(layout_.Add<float>(max_rows * dense_columns_)),
      lengths_(layout_.Add<int32_t>(max_rows * std::ssize(sequences_))),
      place_(layout_.Add<BatchPlace>(1)),
      labels_(layout_.Add<float>(max_rows * std::ssize(model.heads()))),
      weights_(layout_.Add<float>(max_rows)),
      item_keys_(layout_.Add<int64_t>(item_features_.empty() ? 0 : max_rows)),
      memory_(device, layout_.bytes()) {}

void ModelInputs::FillItems(const Batch& batch) {
  if (item_features_.empty()) return;
  FillItemKeys(item_features_, batch, memory_.host<int64_t>(item_keys_));
}

void ModelInputs::FillTargets(const Batch& batch, const BatchPlace& place) {
  *memory_.host<BatchPlace>(place_) = place;
  std::ranges::copy(batch.labels, memory_.host<float>(labels_));
  const double scale = place.global_weight > 0 ? 1 / place.global_weight : 0;
  std::ranges::transform(batch.weights, memory_.host<float>(weights_),
                         [scale](float weight) { return static_cast<float>(weight * scale); });
}

void ModelInputs::FillFeatures(const Batch& batch) {
  std::ranges::copy(batch.dense, memory_.host<float>(dense_));
  auto* lengths = memory_.host<int32_t>(lengths_);
  for (const size_t feature : sequences_) {
    const std::vector<int64_t>& offsets = batch.sparse[feature].offsets;
    for (int64_t row = 0; row < batch.size; ++row) {
      lengths[row] = static_cast<int32_t>(offsets[row + 1] - offsets[row]);
    }
    lengths += max_rows_;
  }
}

ModelBatch ModelInputs::With(Matrix pooled) const {
  return {.dense = {memory_.device<float>(dense_), pooled.rows, dense_columns_, dense_columns_},
          .pooled = pooled,
          .lengths = memory_.device<int32_t>(lengths_),
          .step = memory_.device<int64_t>(place_ + offsetof(BatchPlace, step)),
          .first_sample = memory_.device<int64_t>(place_ + offsetof(BatchPlace, first_sample)),
          .labels = memory_.device<float>(labels_),
          .loss_weights = memory_.device<float>(weights_),
          .item_keys = memory_.device<int64_t>(item_keys_)};
}

}  // namespace tessera
