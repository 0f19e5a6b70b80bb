#include "pipeline/embedding/distinct_ids.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tessera {
namespace {

constexpr int64_t kEmptyBucket = -1;
// 2^64 over the golden ratio, which spreads runs of row numbers evenly.
constexpr uint64_t kHashFactor = 0x9e3779b97f4a7c15;

}  // namespace

void DistinctIds::Find(const KeyedJagged& features) {
  int64_t id_count = 0;
  for (const int32_t feature : table_.features) {
    id_count += std::ssize(features[feature].values);
  }
  const int64_t most_ids = std::min(id_count, route_.tiling.tables[table_.table].rows);
  buckets_.assign(std::bit_ceil(static_cast<size_t>(2 * most_ids + 2)), kEmptyBucket);
  hash_shift_ = 64 - std::countr_zero(buckets_.size());
  ids_.clear();
  places_.clear();
  offsets_.clear();
  for (const int32_t feature : table_.features) {
    for (int32_t position = 0; position < route_.tiling.features[feature].max_length; ++position) {
      AddPosition(features[feature], position);
    }
  }
  const std::vector<RowBand>& bands = route_.row_bands[table_.features.front()];
  if (!bands.empty()) GroupByBand(bands);
}

IdRange DistinctIds::RangeOf(const Tile& tile) const {
  // A tile begins and ends where a band does.
  const auto ids_before = [this](int64_t row) {
    return std::ranges::partition_point(ids_, [row](int64_t id) { return id < row; }) -
           ids_.begin();
  };
  const int64_t first = ids_before(tile.row_begin);
  return {first, ids_before(tile.row_end) - first};
}

void DistinctIds::AddPosition(const Jagged& sequences, int64_t position) {
  const int64_t places_before = std::ssize(places_);
  offsets_.push_back(0);
  for (int64_t sample = 0; sample < sequences.bags(); ++sample) {
    const int64_t index = sequences.offsets[sample] + position;
    if (index < sequences.offsets[sample + 1] && sequences.values[index] >= 0) {
      places_.push_back(PlaceOf(sequences.values[index]));
    }
    offsets_.push_back(std::ssize(places_) - places_before);
  }
}

int64_t DistinctIds::PlaceOf(int64_t id) {
  size_t bucket = static_cast<uint64_t>(id) * kHashFactor >> hash_shift_;
  for (; buckets_[bucket] != kEmptyBucket; bucket = (bucket + 1) & (buckets_.size() - 1)) {
    if (ids_[buckets_[bucket]] == id) return buckets_[bucket];
  }
  buckets_[bucket] = std::ssize(ids_);
  ids_.push_back(id);
  return buckets_[bucket];
}

// A counting sort, which fills each band from its end.
void DistinctIds::GroupByBand(const std::vector<RowBand>& bands) {
  const auto band_of = [&](int64_t id) { return &BandOf(bands, id) - bands.data(); };
  band_ends_.assign(bands.size(), 0);
  for (const int64_t id : ids_) {
    ++band_ends_[band_of(id)];
  }
  std::partial_sum(band_ends_.begin(), band_ends_.end(), band_ends_.begin());
  new_places_.resize(ids_.size());
  grouped_ids_.resize(ids_.size());
  for (size_t place = 0; place < ids_.size(); ++place) {
    new_places_[place] = --band_ends_[band_of(ids_[place])];
    grouped_ids_[new_places_[place]] = ids_[place];
  }
  ids_.swap(grouped_ids_);
  for (int64_t& place : places_) {
    place = new_places_[place];
  }
}

}  // namespace tessera
