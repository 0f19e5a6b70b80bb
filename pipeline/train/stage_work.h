#pragma once

#include "pipeline/embedding/sharded_embeddings.h"
#include "pipeline/train/backend.h"
#include "pipeline/train/batch_slot.h"
#include "pipeline/train/job_config.h"
#include "pipeline/train/shard.h"

namespace tessera {

// What each stage issues for one batch. Stages decides on which stream, and when.
class StageWork {
 public:
  StageWork(Device& device, const Groups& groups, const JobConfig& config, Shard& shard);

  // For the routes that travel ahead.
  void Upload(BatchSlot& slot, StreamHandle stream);
  void ExchangeIds(BatchSlot& slot, StreamHandle stream);
  // For the route of Timing::kAhead.
  void SortIds(BatchSlot& slot, StreamHandle stream);
  void LookUpEarly(BatchSlot& slot, StreamHandle stream);

  // All that was not looked up early.
  void LookUp(BatchSlot& slot, StreamHandle stream);
  // These two run on an empty batch too, since peers may need this rank's share of the layers.
  // The first leaves the scores in the slot's results.
  void Predict(BatchSlot& slot, StreamHandle stream);
  void ForwardAndBackward(BatchSlot& slot, StreamHandle stream);
  // After it, all dense gradients are there. The routes that are looked up in the step are updated
  // on the way, since the routes take turns with one buffer.
  void ReturnGradients(BatchSlot& slot, StreamHandle stream);
  void ReduceDense(BatchSlot& slot, StreamHandle stream);
  // For the route of Timing::kAhead.
  void UpdateTables(BatchSlot& slot, StreamHandle stream);
  // Replicated tables and dense layers. Leaves the loss in the slot's results.
  void UpdateReplicated(BatchSlot& slot, StreamHandle stream);

  Matrix Pooled(int copy, int64_t rows) const { return embeddings_.Pooled(copy, rows); }

 private:
  ModelBatch BatchOf(const BatchSlot& slot) const;
  void RunModel(const BatchSlot& slot, StreamHandle stream);
  void UpdateRows(const RoutedBatch& part, int64_t batch, StreamHandle stream);
  void UpdateDense(int64_t batch, StreamHandle stream);
  UpdateTime TimeOf(int64_t update, int64_t batch) const;
  UpdateTime TableTime(int64_t batch) const;

  Device& device_;
  Groups groups_;
  const JobConfig& config_;
  Shard& shard_;
  ShardedEmbeddings embeddings_;
};

}  // namespace tessera
