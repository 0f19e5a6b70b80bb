#pragma once

#include <memory>

#include "pipeline/device/device.h"
#include "pipeline/embedding/sharded_embeddings.h"
#include "pipeline/train/backend.h"
#include "pipeline/train/batch_slot.h"
#include "pipeline/train/job_config.h"
#include "pipeline/train/shard.h"

namespace tessera {

enum class Pass { kTrain, kScore };

// The stages that follow the loader, and the streams and events that order them:
//
//   copy     upload
//   ids             all-to-all, sort
//   compute                     pool, all-to-all, dense, all-to-all, update tables, update dense
//   reduce                                                           all-reduce
//
// Calls only enqueue. One thread makes them, in the same order on every rank, which fixes the order
// of all collectives. Destruction waits for the streams, so slots must outlive this.
class Stages {
 public:
  Stages(Device& device, const Groups& groups, const JobConfig& config, Shard& shard);

  void SendIds(BatchSlot& slot, Pass pass);
  // Ends by recording the slot's `done`.
  void Compute(BatchSlot& slot, Pass pass);

  // Work put here is ordered with all reads and writes of the weights.
  Stream& compute_stream() { return *compute_; }

 private:
  void Train(BatchSlot& slot);
  void Score(BatchSlot& slot);
  void ForwardAndBackward(const BatchSlot& slot, StreamHandle stream);

  Device& device_;
  Groups groups_;
  const JobConfig& config_;
  Shard& shard_;
  ShardedEmbeddings embeddings_;
  Buffer logit_gradients_;
  std::unique_ptr<Event> gradients_ready_;
  std::unique_ptr<Event> gradients_reduced_;
  std::unique_ptr<Stream> copy_;
  std::unique_ptr<Stream> ids_;
  std::unique_ptr<Stream> reduce_;
  std::unique_ptr<Stream> compute_;
};

}  // namespace tessera
