#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "pipeline/data/batch.h"
#include "pipeline/device/buffer.h"
#include "pipeline/model/model.h"
#include "pipeline/predict/exported_model.h"
#include "pipeline/predict/stored_tables.h"
#include "pipeline/train/model_inputs.h"

namespace tessera {

// An export's forward pass. The dense layers are the trainer's own, and run on `device`. The tables
// stay in their file, so they need fit no memory.
class Scorer {
 public:
  Scorer(const ExportedModel& model, Device& device, int64_t max_rows, int threads);

  const std::vector<ModelHead>& heads() const { return heads_; }

  // As StoredTables::ResolveKeys. It comes before Score.
  int64_t ResolveKeys(Batch& batch) const { return tables_.ResolveKeys(batch.sparse); }
  // ModelScores::outputs of a batch that has rows, until the next call.
  std::span<const float> Score(const Batch& batch);

 private:
  Device& device_;
  StoredTables tables_;
  Parameters parameters_;
  std::unique_ptr<Model> model_;
  std::vector<ModelHead> heads_;
  int64_t pooled_columns_;  // With the model's leading ones.
  int64_t pooled_stride_;
  ModelInputs inputs_;
  StagedBuffer pooled_;
  Buffer outputs_;
  std::unique_ptr<Stream> stream_;  // Last, so that its work ends first.
};

}  // namespace tessera
