#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "pipeline/data/batch.h"
#include "pipeline/device/buffer.h"
#include "pipeline/model/model.h"

namespace tessera {

// Where a rank's share lies in a job.
struct BatchPlace {
  int64_t step = 0;
  int64_t first_sample = 0;
  double global_weight = 0;
};

// All that a model takes from a batch but its embeddings, at addresses that never change.
class ModelInputs {
 public:
  ModelInputs(Device& device, const Architecture& model, int64_t max_rows);

  // On the host, while keyed tables' ids are still tokens, so that unknown items stay apart.
  void FillItems(const Batch& batch);
  // On the host. This is the one place where the loss is scaled: weights are divided by their sum
  // over the global batch, so that the ranks' losses and gradients add up to the weighted mean's.
  void FillTargets(const Batch& batch, const BatchPlace& place);
  // On the host, once the bags are final. Scoring samples one by one needs only this.
  void FillFeatures(const Batch& batch);
  void Upload(StreamHandle stream) { memory_.Upload(stream); }

  ModelBatch With(Matrix pooled) const;

 private:
  int64_t max_rows_;
  int64_t dense_columns_;
  std::vector<size_t> sequences_;  // Indices into a batch's sparse features.
  FeatureIndices item_features_;
  BufferLayout layout_;
  // Offsets into `memory_`.
  int64_t dense_;
  int64_t lengths_;
  int64_t place_;
  int64_t labels_;
  int64_t weights_;
  int64_t item_keys_;
  StagedBuffer memory_;
};

}  // namespace tessera
