#include "pipeline/embedding/pooled_layout.h"

#include "pipeline/device/buffer.h"

namespace tessera {
namespace {

constexpr int64_t kLineFloats = 16;

// An odd number of cache lines. A table's gradients are read down a column of the matrix, and
// with a stride such as 16 KiB they would all compete for the same few cache sets.
int64_t MatrixStride(int64_t columns) {
  return RoundUp(columns, kLineFloats) | kLineFloats;
}

}  // namespace

PooledLayout::PooledLayout(const Route& route)
    : route_(route),
      matrix_stride_(MatrixStride(route.pooled_columns)),
      served_bytes_(route.tiling.world_size),
      returned_bytes_(route.tiling.world_size),
      served_blocks_(route.tiling.world_size),
      returned_blocks_(route.slots.size()) {}

void PooledLayout::Arrange(std::span<const int64_t> batch_sizes) {
  const int64_t own_rows = batch_sizes[route_.rank];
  size_ = own_rows * matrix_stride_;

  served_offset_ = size_;
  for (int peer = 0; peer < route_.tiling.world_size; ++peer) {
    if (peer == route_.rank) continue;
    const int64_t start = size_;
    served_blocks_[peer].clear();
    for (const int32_t slot : route_.SlotsServing(peer)) {
      served_blocks_[peer].push_back(AddBlock(slot, batch_sizes[peer]));
    }
    served_bytes_[peer] = (size_ - start) * SizeOf(Dtype::kFp32);
  }

  returned_offset_ = size_;
  for (int peer = 0; peer < route_.tiling.world_size; ++peer) {
    if (peer == route_.rank) continue;
    const int64_t start = size_;
    for (const int32_t slot : route_.SlotsOf(peer)) {
      returned_blocks_[slot] = AddBlock(slot, own_rows);
    }
    returned_bytes_[peer] = (size_ - start) * SizeOf(Dtype::kFp32);
  }

  for (const int32_t slot : route_.SlotsOf(route_.rank)) {
    if (!route_.slots[slot].is_direct) returned_blocks_[slot] = AddBlock(slot, own_rows);
  }
}

Block PooledLayout::Served(int source, int32_t slot) const {
  const Slot& served = route_.slots[slot];
  if (source == route_.rank) return served.is_direct ? InMatrix(served.column) : Returned(slot);
  return {served_blocks_[source][slot - route_.first_slot[route_.rank]], served.tile.width()};
}

Block PooledLayout::Returned(int32_t slot) const {
  return {returned_blocks_[slot], route_.slots[slot].tile.width()};
}

int64_t PooledLayout::AddBlock(int32_t slot, int64_t rows) {
  const int64_t offset = size_;
  size_ += RoundUp(rows * route_.slots[slot].tile.width(), kLineFloats);
  return offset;
}

}  // namespace tessera
