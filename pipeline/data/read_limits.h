#pragma once

#include <cstdint>

namespace tessera {

// What bounds a reader's memory. Sizes are estimates of decoded rows, made from the files' layout.
// All but `read_ahead_bytes` shape the shuffled order, so every rank must use the same values.
struct ReadLimits {
  // Data up to this size is decoded once, kept, and shuffled as a whole.
  int64_t resident_bytes = 64 << 20;
  // The rows that are being mixed at any time, over all ranks.
  int64_t shuffle_bytes = 256 << 20;
  // Parquet row groups beyond either limit are cut. Smaller blocks would mix better, but each has
  // to decode the dictionaries and the pages that it shares with its neighbours.
  int64_t parquet_block_bytes = 32 << 20;
  int64_t parquet_block_rows = 1 << 16;
  // Counted in the file, not decoded.
  int64_t text_block_bytes = 1 << 20;
  int64_t read_ahead_bytes = 128 << 20;
  // A text file's blocks that start later are left out. Only for samples of the data.
  int64_t text_head_bytes = INT64_MAX;
};

}  // namespace tessera
