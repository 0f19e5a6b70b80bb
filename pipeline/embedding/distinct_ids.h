#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/data/keyed_jagged.h"
#include "pipeline/embedding/route.h"

namespace tessera {

struct IdRange {
  int64_t first = 0;
  int64_t count = 0;
};

// The ids that a batch's sequences have in one table, each once, and where each occurs. Reused from
// batch to batch.
//
// Occurrences are listed by feature, then position, then sample. An id below 0 has no row: it keeps
// its position, but does not occur.
class DistinctIds {
 public:
  DistinctIds(const Route& route, const SequenceTable& table) : route_(route), table_(table) {}

  void Find(const KeyedJagged& features);

  // Those of any one tile are adjacent.
  std::span<const int64_t> ids() const { return ids_; }
  IdRange RangeOf(const Tile& tile) const;

  // For each occurrence, its place among ids().
  std::span<const int64_t> places() const { return places_; }
  // [SequenceTable::positions, samples + 1]: how many earlier samples have an occurrence there.
  std::span<const int64_t> offsets() const { return offsets_; }

 private:
  void AddPosition(const Jagged& sequences, int64_t position);
  int64_t PlaceOf(int64_t id);
  void GroupByBand(const std::vector<RowBand>& bands);

  const Route& route_;
  const SequenceTable& table_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> places_;
  std::vector<int64_t> offsets_;
  // A hash table of places with linear probing, at most half full.
  std::vector<int64_t> buckets_;
  int hash_shift_ = 0;
  // GroupByBand's.
  std::vector<int64_t> band_ends_;
  std::vector<int64_t> new_places_;
  std::vector<int64_t> grouped_ids_;
};

}  // namespace tessera
