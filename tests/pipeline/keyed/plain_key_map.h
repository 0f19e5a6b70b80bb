#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "pipeline/keyed/key_share.h"
#include "pipeline/keyed/keyed_config.h"

namespace tessera {

// The rules of docs/keyed-tables.md, for one process that does not run ahead.
struct PlainKeyMap {
  using Entries = std::map<uint64_t, KeyEntry>;

  // `met` has how often each token occurs. Returns the rows that were taken from other ids, rising.
  std::vector<int64_t> Step(int64_t step, const std::map<uint64_t, int64_t>& met);
  int64_t RowOf(uint64_t token) const;

  KeyedTableConfig config;
  Entries rows;
  Entries waiting;
  int64_t admitted = 0;
};

// By row.
std::vector<KeyEntry> UsedAfter(const PlainKeyMap::Entries& entries, int64_t step);

}  // namespace tessera
