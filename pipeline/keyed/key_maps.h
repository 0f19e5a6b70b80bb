#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/data/keyed_jagged.h"
#include "pipeline/keyed/key_share.h"
#include "pipeline/keyed/keyed_config.h"

namespace tessera {

// One rank's share of what a keyed table knows of its ids.
struct KeyMap {
  KeyMap(KeyedTableConfig table_config, int rank, int ranks);

  KeyedTableConfig config;
  KeyShare rows;
  // Under admission, the counts of ids without a row. Its "rows" are only places in a checkpoint.
  std::optional<KeyShare> waiting;
};

// What a batch did to the keyed tables. The counts add up over the ranks.
struct KeyChanges {
  int64_t unknown_ids = 0;  // Occurrences without a row.
  int64_t admitted_ids = 0;
  int64_t evicted_ids = 0;
  // By table and rising, and the same on every rank. They start afresh before the batch's lookup.
  std::map<int32_t, std::vector<int64_t>> reused_rows;
};

// Turns the tokens of a job's keyed tables into rows. What it decides depends on the global batches
// alone, and not on how many ranks there are or how they share a batch.
//
// All ranks call Assign and Resolve alike, with a host group of everyone. Without keyed tables
// neither does anything. One thread may Assign while others make the other calls.
class KeyMaps {
 public:
  KeyMaps(const KeyedConfig& config, int rank, int ranks);

  // Null if that table is not keyed.
  KeyMap* Find(int32_t table);
  // Forgets all ids.
  void Clear();

  // For training's batches, in order: admits and evicts.
  KeyChanges Assign(int64_t batch, KeyedJagged& sparse, Communicator& group);
  // From here on, readers see what that batch has left.
  void NoteTrained(int64_t batch);
  // For evaluation: changes nothing.
  KeyChanges Resolve(KeyedJagged& sparse, Communicator& group) const;

 private:
  std::vector<std::vector<KeyedFeature>> features_;  // For each map.
  std::deque<KeyMap> maps_;
  int64_t first_early_batch_;
};

}  // namespace tessera
