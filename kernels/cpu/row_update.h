#pragma once

#include <cstdint>

#include "kernels/operands.h"
#include "kernels/optimizer.h"

namespace tessera::cpu {

// Advances one row of a tile and its state, given the tile's width of gradients.
using RowUpdate = void (*)(const TileView& tile, int64_t row, const float* gradient,
                           const OptimizerStep& step);

// It is for this step alone.
RowUpdate RowUpdateFor(const OptimizerStep& step, Dtype dtype);

// The marks of a replicated tile.
inline float* MarksOf(const TileView& tile) {
  return tile.gradient + tile.rows * tile.width;
}

}  // namespace tessera::cpu
