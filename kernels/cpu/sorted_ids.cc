// A least-significant-digit radix sort of each tile's ids. A tile's share of a batch fits the
// cache.

#include "kernels/cpu/sorted_ids.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "kernels/cpu/lookup_size.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"

namespace tessera::cpu {
namespace {

// More buckets than this would have more cache lines open for writing than the cache keeps.
constexpr int kMaxDigitBits = 11;
constexpr int kMinDigitBits = 4;
// The cost of sorting one id, as ParallelFor counts it.
constexpr int64_t kBytesPerId = 64;

// Some bits of a row number, cut into digits of equal width.
struct Digits {
  int count = 0;
  int bits = 0;
};

// Few ids get narrow digits, so that a pass spends less on its buckets than on the ids.
Digits ChooseDigits(int key_bits, int64_t ids) {
  if (key_bits == 0) return {};
  const int widest = std::clamp<int>(std::bit_width<uint64_t>(ids), kMinDigitBits, kMaxDigitBits);
  const auto count = static_cast<int>(DivideUp(key_bits, widest));
  return {count, static_cast<int>(DivideUp(key_bits, count))};
}

// Lists the ids in their order in the lookup, fills in their sources, and counts those.
int64_t ListOccurrences(std::span<const Segment> segments, bool has_high_bits,
                        Occurrence* occurrences, Source* sources) {
  uint32_t source = 0;
  for (const Segment& segment : segments) {
    const int64_t* ids = segment.ids;
    const float* weights = segment.weights;
    const bool source_per_id = has_high_bits || weights != nullptr;
    for (int64_t bag = 0; bag < segment.bags; ++bag) {
      const int64_t gradient_offset = segment.pooled_offset + bag * segment.pooled_stride;
      const Range range{segment.offsets[bag], segment.offsets[bag + 1]};
      if (source_per_id) {
        for (int64_t index = range.begin; index < range.end; ++index) {
          occurrences[index] = {static_cast<uint32_t>(ids[index]), source};
          sources[source++] = {gradient_offset, weights == nullptr ? 1 : weights[index],
                               static_cast<uint32_t>(ids[index] >> 32)};
        }
      } else if (range.size() > 0) {
        for (int64_t index = range.begin; index < range.end; ++index) {
          occurrences[index] = {static_cast<uint32_t>(ids[index]), source};
        }
        sources[source++] = {gradient_offset, 1, 0};
      }
    }
    occurrences += segment.id_count;
  }
  return source;
}

// Sorts `current` stably by `key_of`. Every pass moves the ids to `other`, and swaps the two.
template <typename KeyOf>
void SortByDigits(Digits digits, KeyOf key_of, std::span<Occurrence>& current,
                  std::span<Occurrence>& other) {
  std::array<uint32_t, size_t{1} << kMaxDigitBits> storage;
  const std::span<uint32_t> places(storage.data(), size_t{1} << digits.bits);
  const auto mask = static_cast<uint32_t>(places.size() - 1);
  for (int pass = 0; pass < digits.count; ++pass) {
    const int shift = pass * digits.bits;
    std::ranges::fill(places, 0);
    for (const Occurrence occurrence : current) {
      ++places[(key_of(occurrence) >> shift) & mask];
    }
    std::exclusive_scan(places.begin(), places.end(), places.begin(), uint32_t{0});
    for (const Occurrence occurrence : current) {
      other[places[(key_of(occurrence) >> shift) & mask]++] = occurrence;
    }
    std::swap(current, other);
  }
}

// Returns the number of sources.
int64_t SortTile(std::span<const Segment> segments, int64_t rows, TileIds ids, Occurrence* spare) {
  const int row_bits = std::bit_width<uint64_t>(rows - 1);
  const Digits low = ChooseDigits(std::min(row_bits, 32), ids.size);
  const Digits high = ChooseDigits(std::max(row_bits - 32, 0), ids.size);
  std::span<Occurrence> current(ids.occurrences, ids.size);
  std::span<Occurrence> other(spare, ids.size);
  // Start so that the last pass ends in the right buffer.
  if ((low.count + high.count) % 2 == 1) std::swap(current, other);

  const int64_t source_count =
      ListOccurrences(segments, high.count > 0, current.data(), ids.sources);
  const auto low_bits = [](Occurrence id) { return id.row_low; };
  const auto high_bits = [&](Occurrence id) { return ids.sources[id.source].row_high; };
  SortByDigits(low, low_bits, current, other);
  SortByDigits(high, high_bits, current, other);
  return source_count;
}

}  // namespace

size_t UpdateWorkspaceBytes(const Lookup& lookup) {
  return SortedIds::Bytes(lookup.tiles.size, SizeOfLookup(lookup).ids);
}

void SortIds(const Lookup& lookup, void* workspace) {
  const int64_t id_count = SizeOfLookup(lookup).ids;
  if (id_count == 0) return;
  const SortedIds sorted(workspace, lookup.tiles.size, id_count);
  const std::span<const Segment> segments(lookup.segments.host, lookup.segments.size);
  const std::span<int64_t> starts(sorted.tile_starts, lookup.tiles.size + 1);
  std::ranges::fill(starts, 0);
  std::fill_n(sorted.source_counts, lookup.tiles.size, 0);
  for (const Segment& segment : segments) {
    starts[segment.tile + 1] += segment.id_count;
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  const int64_t bytes = id_count * kBytesPerId;
  const bool threaded = UsesThreads(bytes);
  ParallelFor(lookup.tiles.size, 1, bytes, [&](Range tiles) {
    const auto tile = static_cast<int32_t>(tiles.begin);
    const TileIds ids = sorted.OfTile(tile);
    if (ids.size == 0) return;
    // A lone thread uses the same spare memory for every tile, which keeps it in the cache.
    Occurrence* spare = sorted.spare + (threaded ? starts[tile] : 0);
    const auto own_segments = std::ranges::equal_range(segments, tile, {}, &Segment::tile);
    sorted.source_counts[tile] = SortTile(own_segments, lookup.tiles.host[tile].rows, ids, spare);
  });
}

}  // namespace tessera::cpu
