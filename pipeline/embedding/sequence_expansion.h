#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/device/buffer.h"
#include "pipeline/embedding/distinct_ids.h"
#include "pipeline/embedding/pooled_layout.h"

namespace tessera {

// Spreads the rows that came back for a batch's distinct ids over its sequences, and sums their
// gradients for the way back. Reused from batch to batch.
//
// The returned rows are put together into a small table, and each position of a sequence is a bag
// of at most one id in it. So the forward pass is a pooling, and the backward pass that of a
// replicated tile, which only sums.
class SequenceExpansion {
 public:
  SequenceExpansion(Device& device, const Route& route);

  // On the host. `tables` has one for each of Route::sequence_tables.
  void Describe(std::span<const DistinctIds> tables, const PooledLayout& layout, int64_t samples);

  void Upload(StreamHandle stream);
  // Only the backward pass needs this.
  void Sort(StreamHandle stream);

  // From the returned blocks of a pooled buffer to its matrix.
  void Expand(float* pooled, StreamHandle stream) const;
  // The transpose. It needs no Expand before it.
  void SumGradients(float* gradients, StreamHandle stream) const;

 private:
  // One slot's rows: where they arrive, and where they belong in their small table.
  struct Piece {
    Block returned;
    Matrix in_table;

    Matrix In(float* pooled) const {
      return {pooled + returned.offset, in_table.rows, in_table.columns, returned.stride};
    }
  };

  void PlaceTables(std::span<const DistinctIds> tables);
  void DescribePieces(std::span<const DistinctIds> tables, const PooledLayout& layout);
  void DescribePositions(std::span<const DistinctIds> tables, const PooledLayout& layout,
                         int64_t samples);

  const Kernels& kernels_;
  const Route& route_;
  Buffer rows_;  // The small tables, which their gradients later replace.
  StagedBuffer tiles_;
  StagedBuffer segments_;
  StagedBuffer occurrences_;  // For each table, its offsets and then its places.
  Buffer workspace_;
  std::vector<Piece> pieces_;
  Lookup lookup_;
};

}  // namespace tessera
