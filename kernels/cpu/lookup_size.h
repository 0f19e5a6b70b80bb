#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/cpu/parallel.h"
#include "kernels/operands.h"

namespace tessera::cpu {

struct LookupSize {
  int64_t bags = 0;
  int64_t ids = 0;
  int64_t bytes = 0;  // The cost of visiting every id and bag, as ParallelFor counts it.
};

inline LookupSize SizeOfLookup(const Lookup& lookup) {
  LookupSize size;
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    const Segment& segment = lookup.segments.host[index];
    const int64_t row_bytes = lookup.tiles.host[segment.tile].width * kFloatBytes;
    size.bags += segment.bags;
    size.ids += segment.id_count;
    size.bytes += segment.id_count * DivideUp(row_bytes, kCacheLine) * kCacheLine;
    size.bytes += segment.bags * row_bytes;
  }
  return size;
}

// A task on rows starts with nothing prefetched or packed, so tasks are as large as balance allows.
// The cuts then depend on the threads, but no bag's or row's result depends on the cuts.
inline int64_t LookupTaskBytes(int64_t total_bytes) {
  constexpr int64_t kTasksPerThread = 16;
  return std::max(total_bytes / (kTasksPerThread * omp_get_max_threads()), kTaskBytes);
}

// The part of `range` that lies in [first, first + count), counted from `first`. It may be empty.
inline Range PartWithin(Range range, int64_t first, int64_t count) {
  const int64_t begin = std::clamp<int64_t>(range.begin - first, 0, count);
  return {begin, std::clamp(range.end - first, begin, count)};
}

// Calls task(segment, some of its bags) until all bags are done. Threads take runs of them in
// order.
template <typename Task>
void ParallelForBags(const Lookup& lookup, const LookupSize& size, const Task& task) {
  if (size.bags == 0) return;
  const std::span<const Segment> segments(lookup.segments.host, lookup.segments.size);
  const auto run = [&](Range all_bags) {
    auto segment =
        std::ranges::upper_bound(segments, all_bags.begin, {}, &Segment::bags_before) - 1;
    for (; segment != segments.end() && segment->bags_before < all_bags.end; ++segment) {
      const Range bags = PartWithin(all_bags, segment->bags_before, segment->bags);
      if (bags.size() > 0) task(*segment, bags);
    }
  };
  ParallelForRows(size.bags, DivideUp(size.bytes, size.bags), run, LookupTaskBytes(size.bytes));
}

}  // namespace tessera::cpu
