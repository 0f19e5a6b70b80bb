#pragma once

#include <cstdint>

#include "pipeline/comm/communicator.h"
#include "pipeline/device/buffer.h"
#include "pipeline/embedding/local_tables.h"
#include "pipeline/embedding/routed_batch.h"

namespace tessera {

// The pooled lookup over all ranks, and its backward pass. All methods that take a stream run in
// one stream, for one batch at a time, and at the same point on every rank.
class ShardedEmbeddings {
 public:
  // No rank's batch has more than `max_batch_size` samples.
  ShardedEmbeddings(Device& device, const Route& route, const LocalTables& tables,
                    Communicator& group, int64_t max_batch_size);

  // [rows, Route::pooled_columns]. Their addresses never change.
  Matrix Pooled(int64_t rows) const { return MatrixIn(pooled_, rows); }
  Matrix Gradients(int64_t rows) const { return MatrixIn(gradients_, rows); }

  // Fills Pooled(), once the batch's ids have been exchanged.
  void Forward(const RoutedBatch& batch, StreamHandle stream);
  // Sends Gradients() to the tiles' owners.
  void ReturnGradients(const RoutedBatch& batch, StreamHandle stream);
  // Updates the rows that the batch touched, once its ids have been sorted.
  void Update(const RoutedBatch& batch, const OptimizerStep& step, StreamHandle stream);

 private:
  Matrix MatrixIn(const Buffer& buffer, int64_t rows) const;

  const Kernels& kernels_;
  const Route& route_;
  const LocalTables& tables_;
  Communicator& group_;
  PooledLayout largest_;
  Buffer pooled_;
  Buffer gradients_;
};

}  // namespace tessera
