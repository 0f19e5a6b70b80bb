#pragma once

// A job's tables as rectangles with owners. Only the planner knows the named ways to cut them.

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/dtype.h"

namespace tessera {

// Ranges are half-open.
struct Tile {
  int64_t row_begin = 0;
  int64_t row_end = 0;
  int64_t column_begin = 0;
  int64_t column_end = 0;
  int rank = 0;

  int64_t rows() const { return row_end - row_begin; }
  int64_t width() const { return column_end - column_begin; }
  bool empty() const { return rows() <= 0 || width() <= 0; }
};

struct TiledTable {
  std::string name;
  int64_t rows = 0;
  int32_t dim = 0;
  Dtype dtype = Dtype::kFp32;
  // Whether each rank has one tile that is the whole table. Otherwise the tiles, some of which may
  // be empty, cover each element exactly once.
  bool replicated = false;
  std::vector<Tile> tiles;
};

enum class Pooling { kSum, kWeightedSum, kMean };

struct PooledFeature {
  int32_t table = 0;
  Pooling pooling = Pooling::kSum;
};

// The same on every rank.
struct Tiling {
  int world_size = 1;
  std::vector<TiledTable> tables;
  std::vector<PooledFeature> features;  // In the order of a batch's keys and of the pooled columns.
};

}  // namespace tessera
