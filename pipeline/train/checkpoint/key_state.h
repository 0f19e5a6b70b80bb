#pragma once

// A keyed table's map on its way to and from a checkpoint, where each field of the entries is a
// list of integers, with one for each row that is in use.

#include <cstdint>
#include <string>
#include <vector>

#include "pipeline/keyed/key_maps.h"
#include "pipeline/train/checkpoint/lockstep.h"
#include "pipeline/train/sharded_tensor.h"
#include "serializer/checkpoint_reader.h"

namespace tessera {

// One rank's entries of some lists.
struct KeyLists {
  int64_t size = 0;           // Of each whole list.
  std::vector<int64_t> rows;  // Rising.
  std::vector<std::string> names;
  std::vector<std::vector<int64_t>> values;  // For each name and row.
};

// Those that have changed after that step. Nothing unless the table is keyed.
std::vector<KeyLists> KeyListsOf(const ShardedTensor& table, int64_t after_step);

// Fills a keyed table's map, so that the checkpoint's step becomes `step`. Ids whose rows lie
// beyond its capacity are left out.
void RestoreKeys(const ShardedTensor& table, const CheckpointReader& reader, int64_t step,
                 const Headway& headway);

}  // namespace tessera
