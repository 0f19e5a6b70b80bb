#pragma once

// The names and shapes under which a rank's memory goes into a checkpoint and comes back.

#include <cstdint>
#include <string>
#include <vector>

#include "pipeline/train/shard.h"
#include "serializer/pieces.h"

namespace tessera {

// Weights, or an array that has the same rectangles.
struct StateArray {
  StateTensor tensor;
  void* ShardedTensor::Part::* data = nullptr;
};

struct ArrayChoice {
  bool optimizer_state = true;
  bool stash = false;  // Only dense parameters have one.
};

// The weights come first.
std::vector<StateArray> ArraysOf(const ShardedTensor& tensor, const JobConfig& config,
                                 ArrayChoice choice);

// So many rows of a saved tensor, and where they go.
struct RowMove {
  int64_t count = 0;
  int64_t from = 0;
  int64_t to = 0;
};

Rectangle AreaOf(const Tile& tile);
int64_t ValuesPerRow(const StateTensor& tensor, const Rectangle& area);

// A list, for each replica, of the table's rows that it has updated since the last sync.
std::string UnsyncedRowsKey(const ShardedTensor& table);

// Under semi-sync, a table's columns of the batch that has been looked up but not trained on.
struct EarlyColumns {
  std::string key;
  int64_t begin = 0;  // Among the pooled columns.
  int64_t count = 0;
};

// `state_dict` is the shard's.
std::vector<EarlyColumns> EarlyColumnsOf(const Shard& shard,
                                         const std::vector<ShardedTensor>& state_dict);

}  // namespace tessera
