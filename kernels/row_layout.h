#pragma once

// Where a row lies in a row set and in a packed buffer, on the host and on the device.

#include <cstdint>

#include "kernels/host_device.h"
#include "kernels/operands.h"
#include "kernels/optimizer.h"

namespace tessera {

// A row set has a bit for each row, in chunks of this many. No chunk has rows of two tiles.
inline constexpr int64_t kRowsPerChunk = 4096;

TESSERA_HOST_DEVICE int64_t ChunksOf(const TileView& tile) {
  return (tile.rows + kRowsPerChunk - 1) / kRowsPerChunk;
}

// One spare chunk for each earlier tile makes up for rounding down, and saves a running sum.
TESSERA_HOST_DEVICE int64_t FirstChunkOf(const TileView* tiles, int32_t tile) {
  return tiles[tile].rows_before / kRowsPerChunk + tile;
}

inline int64_t ChunksOfRowSet(Mirrored<TileView> tiles) {
  if (tiles.size == 0) return 0;
  return FirstChunkOf(tiles.host, tiles.size - 1) + ChunksOf(tiles.host[tiles.size - 1]);
}

TESSERA_HOST_DEVICE int64_t ListedRow(const RowList& list, int64_t index) {
  return list.rows == nullptr ? list.first_row + index : list.rows[index];
}

// One of a tile's arrays, and the place of a list's rows of it in a packed buffer.
struct PackedArray {
  void* data = nullptr;
  int64_t width = 0;  // Zero if the optimizer does not keep it.
  // In floats. The gap after the last row ends at `end`.
  int64_t begin = 0;
  int64_t end = 0;
};

// The weights, the first state and the second state.
inline constexpr int kPackedArrays = 3;

TESSERA_HOST_DEVICE PackedArray PackedArrayOf(const TileView& tile, const RowList& list,
                                              bool with_state, int index) {
  const OptimizerKind optimizer = PackedOptimizer(tile, with_state);
  const StateWidths state = StateWidthsOf(optimizer, tile.width);
  const int64_t first = list.packed_offset + (list.count * tile.width + 3) / 4 * 4;
  if (index == 0) return {tile.weights, tile.width, list.packed_offset, first};
  const int64_t second = first + (list.count * state.first + 3) / 4 * 4;
  if (index == 1) return {tile.first_state, state.first, first, second};
  const int64_t end = list.packed_offset + PackedFloats(list.count, tile.width, optimizer);
  return {tile.second_state, state.second, second, end};
}

}  // namespace tessera
