#pragma once

#include <cstdint>

#include "pipeline/model/loss_sum.h"
#include "pipeline/model/model.h"

namespace tessera {

// A rank's vectors, or their gradients: [rows, dim] each.
struct TowerVectors {
  Matrix queries;
  Matrix items;
};

// Each of a rank's queries against the items of all ranks. Both passes are collective.
//
// Every rank has Scope::max_rows slots among the items, so that no sizes need be exchanged. A slot
// without a sample has weight 0, and like any sample of that weight is nobody's rival.
class InBatchLoss {
 public:
  InBatchLoss(const Scope& scope, int64_t dim, double temperature);

  static SampleCost Cost(int64_t dim, int64_t global_batch_size);
  static int64_t GatheredFloats(int64_t dim);

  bool is_collective() const { return slots_ > max_rows_; }

  // Overwrites Parameters::loss() and `gradients`, where an item's is the sum over all ranks.
  void Train(const ModelBatch& batch, const TowerVectors& vectors, const TowerVectors& gradients,
             StreamHandle stream);
  // Gives the ranks and the losses. Of equal items only the first is a rival.
  ModelScores Rank(const ModelBatch& batch, const TowerVectors& vectors, StreamHandle stream);

 private:
  // Gathers the items, and returns [rows, slots] dot products.
  Matrix Compare(const ModelBatch& batch, const TowerVectors& vectors, StreamHandle stream);
  // Fills this rank's part of `all`, which has `own.columns` floats a slot, and gathers the rest.
  void Gather(Matrix own, const Buffer& all, StreamHandle stream);
  // `rows` slots from `first` on.
  Matrix SlotsOf(const Buffer& all, int64_t first, int64_t rows) const;

  Device& device_;
  Communicator& world_;
  int64_t dim_;
  float scale_;
  int64_t max_rows_;
  int64_t slots_;
  int64_t first_own_;
  // For each slot.
  Buffer items_;
  Buffer item_gradients_;
  Buffer keys_;
  Buffer weights_;
  Buffer distinct_;
  // For each of the rank's samples.
  Activation products_;
  Activation query_weights_;
  Activation ranks_;
  LossSum loss_;
};

}  // namespace tessera
