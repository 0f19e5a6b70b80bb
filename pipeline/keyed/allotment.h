#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/keyed/key_share.h"

namespace tessera {

// What one rank asks of one map, between its Hold and its Release.
struct RowDemand {
  KeyShare* share = nullptr;
  int64_t count = 0;
  bool evicts = false;
};

struct RowAllotment {
  std::vector<int64_t> rows;  // This rank's. Fewer than it asked for, if there are no more.
  // Over all ranks, rising: the rows that were taken from other ids.
  std::vector<int64_t> reused;
  int64_t own_evictions = 0;
};

// Finds rows for all ranks' new ids: first unused ones, and then the least recently used over all
// ranks. They are dealt out rank after rank, which is in the order of the tokens.
//
// Every rank calls it, with the same maps. It takes one round of messages, or three with evictions.
std::vector<RowAllotment> AllotRows(std::span<const RowDemand> demands, Communicator& group);

}  // namespace tessera
