// The backward pass. A row belongs to the task that holds its first occurrence, which sums its
// gradient in a fixed order and updates it at once. So no result depends on the threads.

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/lookup_size.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_update.h"
#include "kernels/cpu/sorted_ids.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update_rows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// The most terms that are added up in float. Longer sums continue in double.
constexpr int64_t kFloatSumTerms = 64;

// The gradients of a tile's sorted occurrences. It also prefetches the rows that they will update.
struct OccurrenceGradients {
  TileIds ids;
  const float* gradients;
  const float* packed;  // See PackGradients.
  const TileView& tile;
  int64_t gradient_bytes;
  int64_t weight_bytes;
  StateWidths state_widths;
  Range range;
  int64_t distance;

  HWY_INLINE const Source& SourceOf(int64_t index) const {
    return ids.sources[ids.occurrences[index].source];
  }

  HWY_INLINE const float* Row(int64_t index) const {
    if (packed != nullptr) return packed + int64_t{ids.occurrences[index].source} * tile.width;
    return gradients + SourceOf(index).gradient_offset;
  }

  HWY_INLINE float Weight(int64_t index) const { return SourceOf(index).weight; }

  HWY_INLINE void PrefetchAfter(int64_t index) const {
    const int64_t ahead = index + distance;
    if (ahead >= range.end) return;
    Prefetch(Row(ahead), gradient_bytes);
    const int64_t row = ids.Row(ahead);
    if (ahead > range.begin && row == ids.Row(ahead - 1)) return;
    if (tile.gradient != nullptr) {
      Prefetch(tile.gradient + row * tile.width, gradient_bytes);
      return;
    }
    Prefetch(static_cast<const char*>(tile.weights) + row * weight_bytes, weight_bytes);
    Prefetch(tile.first_state + row * state_widths.first, state_widths.first * kFloatBytes);
    Prefetch(tile.second_state + row * state_widths.second, state_widths.second * kFloatBytes);
  }
};

// Copies the gradients of the tile's sources side by side, or returns null if `range` reads them
// too seldom to repay that. In the pooled buffer they are often a large power of two apart, and so
// compete for a few sets of each cache.
const float* PackGradients(const TileIds& ids, Range range, const float* gradients, int64_t width) {
  constexpr int64_t kMinReads = 4;
  constexpr int64_t kMaxBytes = 8 << 20;
  const int64_t row_bytes = width * kFloatBytes;
  if (range.size() < kMinReads * ids.source_count || ids.source_count * row_bytes > kMaxBytes) {
    return nullptr;
  }
  thread_local Scratch<float> scratch;
  float* packed = scratch.Reserve(ids.source_count * width);
  const int64_t distance = PrefetchDistance(row_bytes);
  for (int64_t source = 0; source < ids.source_count; ++source) {
    if (source + distance < ids.source_count) {
      Prefetch(gradients + ids.sources[source + distance].gradient_offset, row_bytes);
    }
    std::copy_n(gradients + ids.sources[source].gradient_offset, width, packed + source * width);
  }
  return packed;
}

// SumRows, with an error that does not grow with the number of terms.
HWY_NOINLINE void SumManyRows(const OccurrenceGradients& terms, Range range, int64_t width,
                              float* sum) {
  thread_local Scratch<double> scratch;
  double* total = scratch.Reserve(width);
  std::fill_n(total, width, 0.0);
  for (int64_t begin = range.begin; begin < range.end; begin += kFloatSumTerms) {
    SumRows(terms, {begin, std::min(range.end, begin + kFloatSumTerms)}, width, sum);
#pragma omp simd
    for (int64_t column = 0; column < width; ++column) {
      total[column] += sum[column];
    }
  }
  std::copy_n(total, width, sum);
}

HWY_INLINE void Scale(float* values, int64_t size, float factor) {
#pragma omp simd
  for (int64_t index = 0; index < size; ++index) {
    values[index] *= factor;
  }
}

// The first place from `index` on where a row's occurrences start, or the end.
HWY_INLINE int64_t NextRowStart(const TileIds& ids, int64_t index) {
  if (index == 0) return 0;
  const int64_t previous_row = ids.Row(index - 1);
  while (index < ids.size && ids.Row(index) == previous_row) {
    ++index;
  }
  return index;
}

// The RowUpdate of a replicated tile.
void KeepGradient(const TileView& tile, int64_t row, const float* gradient,
                  const OptimizerStep& /*step*/) {
  std::copy_n(gradient, tile.width, tile.gradient + row * tile.width);
  MarksOf(tile)[row] = 1;
}

// Updates the rows whose first occurrence lies in `part`.
void UpdateTileRows(const TileView& tile, TileIds ids, Range part, const float* gradients,
                    const OptimizerStep& step) {
  if (part.begin > 0 && ids.Row(part.begin - 1) == ids.Row(part.end - 1)) return;
  const Range range{NextRowStart(ids, part.begin), NextRowStart(ids, part.end)};
  const int64_t width = tile.width;
  const int64_t weight_bytes = width * SizeOf(tile.dtype);
  const StateWidths state = StateWidthsOf(step.kind, width);
  const int64_t row_bytes = weight_bytes + (width + state.first + state.second) * kFloatBytes;
  const OccurrenceGradients terms{.ids = ids,
                                  .gradients = gradients,
                                  .packed = PackGradients(ids, range, gradients, width),
                                  .tile = tile,
                                  .gradient_bytes = width * kFloatBytes,
                                  .weight_bytes = weight_bytes,
                                  .state_widths = state,
                                  .range = range,
                                  .distance = PrefetchDistance(row_bytes)};
  const RowUpdate update = tile.gradient != nullptr ? KeepGradient : RowUpdateFor(step, tile.dtype);
  const float scale = tile.gradient != nullptr ? 1 : step.gradient_scale;
  thread_local Scratch<float> scratch;
  float* sum = scratch.Reserve(width);

  for (int64_t index = range.begin - terms.distance; index < range.begin; ++index) {
    terms.PrefetchAfter(index);
  }
  for (int64_t begin = range.begin; begin < range.end;) {
    const Range occurrences{begin, NextRowStart(ids, begin + 1)};
    if (occurrences.size() <= kFloatSumTerms) {
      SumRows(terms, occurrences, width, sum);
    } else {
      SumManyRows(terms, occurrences, width, sum);
    }
    if (scale != 1) Scale(sum, width, scale);
    update(tile, ids.Row(begin), sum, step);
    begin = occurrences.end;
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(UpdateTileRows);

void UpdateRows(const Lookup& lookup, void* workspace, const float* pooled_gradients,
                OptimizerSteps steps) {
  const LookupSize size = SizeOfLookup(lookup);
  if (size.ids == 0) return;
  const SortedIds sorted(workspace, lookup.tiles.size, size.ids);
  const int64_t* starts = sorted.tile_starts;
  const auto update = [&](Range all_ids) {
    int64_t tile = std::upper_bound(starts, starts + lookup.tiles.size, all_ids.begin) - starts - 1;
    for (; starts[tile] < all_ids.end; ++tile) {
      const TileIds ids = sorted.OfTile(tile);
      const Range part = PartWithin(all_ids, starts[tile], ids.size);
      if (part.size() == 0) continue;
      const TileView& view = lookup.tiles.host[tile];
      HWY_DYNAMIC_DISPATCH(UpdateTileRows)(view, ids, part, pooled_gradients,
                                           steps[view.optimizer.index]);
    }
  };
  // Rows are written as well as read.
  const int64_t bytes = 2 * size.bytes;
  ParallelForRows(size.ids, DivideUp(bytes, size.ids), update, LookupTaskBytes(bytes));
}

}  // namespace tessera::cpu
#endif
