#include "pipeline/data/order.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "kernels/random.h"

namespace tessera {
namespace {

// Common worker counts divide these, so that no lane is shared between two ranks.
constexpr std::array kLaneCounts = {96, 48, 24};
constexpr int kFewestLanes = 8;
// A batch is copied from each lane in one run; shorter runs than this are slow.
constexpr int64_t kShortestRun = 32;
constexpr int64_t kEverything = std::numeric_limits<int64_t>::max();

int ChooseLaneCount(int64_t largest_block_bytes, int64_t batch_size, const ReadLimits& limits) {
  for (const int lanes : kLaneCounts) {
    if (lanes * largest_block_bytes <= limits.shuffle_bytes && lanes * kShortestRun <= batch_size) {
      return lanes;
    }
  }
  return kFewestLanes;
}

}  // namespace

bool IsResident(std::span<const BlockSize> blocks, const ReadLimits& limits) {
  int64_t bytes = 0;
  for (const BlockSize& block : blocks) {
    bytes += block.bytes;
  }
  return bytes <= limits.resident_bytes;
}

void Permute(uint64_t key, size_t size, std::vector<uint32_t>& order) {
  order.resize(size);
  for (size_t index = 0; index < size; ++index) {
    const auto other =
        static_cast<size_t>((__uint128_t{DeriveKey(key, index)} * (index + 1)) >> 64);
    order[index] = order[other];
    order[other] = index;
  }
}

Lanes::Lanes(std::span<const BlockSize> blocks, const ReadLimits& limits, int64_t batch_size,
             bool shuffle) {
  int64_t largest_block_bytes = 0;
  for (const BlockSize& block : blocks) {
    rows_ += block.rows;
    largest_block_bytes = std::max(largest_block_bytes, block.bytes);
  }
  batch_size_ = std::min(batch_size, rows_);
  if (IsResident(blocks, limits)) {
    window_bytes_ = kEverything;
  } else if (shuffle) {
    count_ = ChooseLaneCount(largest_block_bytes, batch_size_, limits);
    window_bytes_ = limits.shuffle_bytes / count_;
  }
}

int64_t Lanes::RowsAt(int64_t step) const {
  return std::min(batch_size_, rows_ - step * batch_size_);
}

RowRange Lanes::PositionsAt(int64_t step, int lane) const {
  return PositionsAt(step, lane, /*rank=*/0, /*world_size=*/1);
}

RowRange Lanes::PositionsAt(int64_t step, int lane, int rank, int world_size) const {
  const int64_t rows = RowsAt(step);
  const RowRange of_lane = PartOf(rows, lane, count_);
  const int64_t taken_before = step * PartOf(batch_size_, lane, count_).size();
  return of_lane.Within(PartOf(rows, rank, world_size)).Shifted(taken_before - of_lane.begin);
}

std::vector<LaneRun> Lanes::RunsAt(int64_t step, int rank, int world_size) const {
  std::vector<LaneRun> runs;
  for (int lane = 0; lane < count_; ++lane) {
    if (const RowRange positions = PositionsAt(step, lane, rank, world_size); !positions.empty()) {
      runs.push_back({lane, positions});
    }
  }
  return runs;
}

std::vector<std::vector<Window>> DealWindows(std::span<const BlockSize> blocks, const Lanes& lanes,
                                             std::optional<uint64_t> key) {
  // One window over everything needs no order of blocks, and then does not depend on their sizes.
  std::vector<uint32_t> line(blocks.size());
  std::iota(line.begin(), line.end(), 0);
  if (key && lanes.window_bytes() != kEverything) {
    Permute(DeriveKey(*key, 0), blocks.size(), line);
  }

  std::vector<std::vector<Window>> dealt(lanes.count());
  auto next = line.begin();
  int64_t row = 0;  // In the block `*next`.
  uint64_t window_count = 0;
  for (int lane = 0; lane < lanes.count(); ++lane) {
    std::vector<Window>& windows = dealt[lane];
    const int64_t length = lanes.Length(lane);
    for (int64_t position = 0; position < length;) {
      const BlockSize& block = blocks[*next];
      const int64_t rows = std::min(block.rows - row, length - position);
      const int64_t bytes = block.bytes * rows / block.rows;
      if (windows.empty() || windows.back().bytes + bytes > lanes.window_bytes()) {
        windows.push_back({.positions = {position, position}});
        if (key) {
          windows.back().key = DeriveKey(*key, ++window_count);
        }
      }
      Window& window = windows.back();
      window.pieces.push_back({.block = *next, .rows = {row, row + rows}});
      window.positions.end += rows;
      window.bytes += bytes;
      position += rows;
      row += rows;
      if (row == block.rows) {
        ++next;
        row = 0;
      }
    }
  }
  return dealt;
}

}  // namespace tessera
