#pragma once

#include <vector>

#include "pipeline/model/loss_sum.h"
#include "pipeline/model/model.h"

namespace tessera {

// A model whose loss is the weighted sum of its heads' losses, each taken sample by sample.
class PointwiseModel : public Model {
 public:
  bool is_replayable() const override;
  ModelScores Score(const ModelBatch& batch, StreamHandle stream) final;
  void Train(const ModelBatch& batch, Matrix pooled_gradient, StreamHandle stream) final;

 protected:
  PointwiseModel(const Scope& scope, const std::vector<ModelHead>& heads);

 private:
  // Returns [rows, heads], without gaps between the rows. The batch stays as it is until Backward.
  virtual const float* Forward(const ModelBatch& batch, bool is_training, StreamHandle stream) = 0;
  // Overwrites the parameters' gradients and `pooled_gradient`, and perhaps `output_gradient`.
  virtual void Backward(Matrix output_gradient, Matrix pooled_gradient, StreamHandle stream) = 0;

  const Kernels& kernels_;
  Parameters& parameters_;
  int64_t head_count_;
  StagedBuffer terms_;  // A HeadTerm for each head.
  Buffer output_gradient_;
  LossSum loss_;
};

// For a module that keeps its heads among its settings.
void SaveHeads(const std::vector<ModelHead>& heads, ModuleConfig& config);
// Throws ModuleError.
std::vector<ModelHead> LoadHeads(const ModuleConfig& config);

}  // namespace tessera
