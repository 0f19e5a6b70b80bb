#pragma once

// The order of the samples: a function of the blocks' sizes, the batch size, the seed and the
// epoch, and never of the ranks.
//
// An epoch lines up the blocks in a random order and cuts that line into lanes. Each global batch
// takes its first rows from the first lane, the next from the second, and so on, so a rank's slice
// touches only its share of the lanes. A lane is cut into windows of one or more blocks, and rows
// are permuted within their window. One window of each lane is in memory at a time.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "pipeline/data/read_limits.h"
#include "pipeline/data/row_range.h"

namespace tessera {

// Whether the data is small enough to be kept in memory, and shuffled as one window.
bool IsResident(std::span<const BlockSize> blocks, const ReadLimits& limits);

// A random order of [0, size), the same on every platform.
void Permute(uint64_t key, size_t size, std::vector<uint32_t>& order);

// Consecutive positions of one lane.
struct LaneRun {
  int lane = 0;
  RowRange positions;
};

// What all epochs have in common: which positions of which lane make up each batch.
class Lanes {
 public:
  Lanes(std::span<const BlockSize> blocks, const ReadLimits& limits, int64_t batch_size,
        bool shuffle);

  int count() const { return count_; }
  int64_t steps() const { return (rows_ + batch_size_ - 1) / batch_size_; }
  int64_t window_bytes() const { return window_bytes_; }

  int64_t Length(int lane) const { return PositionsAt(steps() - 1, lane).end; }
  // The positions of a lane in a step's global batch. Steps count from the epoch's start.
  RowRange PositionsAt(int64_t step, int lane) const;
  // Those of them that fall to a rank; maybe none.
  RowRange PositionsAt(int64_t step, int lane, int rank, int world_size) const;
  // A rank's slice of a step's batch, in order.
  std::vector<LaneRun> RunsAt(int64_t step, int rank, int world_size) const;

 private:
  int64_t RowsAt(int64_t step) const;

  int64_t rows_ = 0;
  int64_t batch_size_;
  int count_ = 1;
  int64_t window_bytes_ = 0;
};

struct BlockPiece {
  size_t block = 0;
  RowRange rows;  // In the block.
};

struct Window {
  RowRange positions;  // In its lane.
  std::vector<BlockPiece> pieces;
  int64_t bytes = 0;
  // The window's position i holds row Permute(key)[i] of its pieces, or row i without a key.
  std::optional<uint64_t> key;
};

// Each lane's windows, in order, for an epoch with this key. Without a key nothing is shuffled.
std::vector<std::vector<Window>> DealWindows(std::span<const BlockSize> blocks, const Lanes& lanes,
                                             std::optional<uint64_t> key);

}  // namespace tessera
