// The part of the backward pass that needs no gradients: it turns a lookup into the terms and runs
// of update_plan.cuh.

#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/search.cuh"
#include "kernels/cuda/update_plan.cuh"

namespace tessera::gpu {
namespace {

// A thread for each id, which searches for its bag, so that long bags cost no more than short ones.
__global__ void MakeKeysKernel(const __grid_constant__ TaskGrid<int32_t> grid,
                               const TileView* tiles, const Segment* segments, int position_bits,
                               UpdateArrays arrays) {
  const auto place = grid.Locate();
  const Segment segment = segments[place.task];
  const int64_t id = place.thread;
  if (id >= segment.id_count) return;
  const auto row = static_cast<uint64_t>(tiles[segment.tile].rows_before + segment.ids[id]);
  const uint32_t bag = BagOf(segment, id);
  const int64_t position = segment.ids_before + id;
  arrays.unsorted_terms[position] = {segment.pooled_offset + bag * segment.pooled_stride,
                                     segment.weights == nullptr ? 1.0F : segment.weights[id], 0};
  arrays.keys[position] = row << position_bits | position;
}

// One tile's sorted keys.
struct SortedKeys {
  __device__ __forceinline__ uint64_t Row(uint32_t index) const {
    return keys[index] >> position_bits;
  }

  __device__ __forceinline__ uint64_t Position(uint32_t index) const {
    return keys[index] & ((uint64_t{1} << position_bits) - 1);
  }

  // Searches in growing steps, as most runs are short.
  __device__ __forceinline__ uint32_t RunEnd(uint32_t first) const {
    const uint64_t row = Row(first);
    const auto in_run = [&](uint32_t index) { return Row(index) == row; };
    uint32_t step = 1;
    for (; step < count - first && in_run(first + step); step *= 2) {
      first += step;
    }
    return LastWhere(first, first + min(step, count - first), in_run) + 1;
  }

  __device__ __forceinline__ int32_t LevelsAt(uint32_t first) const {
    int32_t levels = 0;
    for (uint64_t span = kFanIn; (first & (span - 1)) == 0 && first + span <= count;
         span *= kFanIn) {
      if (Row(static_cast<uint32_t>(first + span - 1)) != Row(first)) break;
      ++levels;
    }
    return levels;
  }

  const uint64_t* keys;
  uint32_t count;
  int position_bits;
};

// Gives each thread that `wants` one a place of its own in a list, with one atomic for the warp.
// The whole warp must call it.
__device__ __forceinline__ uint32_t ClaimPlace(uint32_t* list_size, bool wants) {
  const uint32_t lane = threadIdx.x % kWarpSize;
  const uint32_t claimants = __ballot_sync(kWholeWarp, wants);
  uint32_t first = 0;
  if (lane == 0 && claimants != 0) first = atomicAdd(list_size, __popc(claimants));
  return __shfl_sync(kWholeWarp, first, 0) + __popc(claimants & ((1U << lane) - 1));
}

// A thread for each sorted key.
__global__ void FindRunsKernel(const __grid_constant__ TaskGrid<TilePlan> grid,
                               const TileView* tiles, const uint64_t* keys, int position_bits,
                               UpdateArrays arrays) {
  const auto [plan, thread] = grid.Locate();
  const SortedKeys sorted = {keys + plan.first_term, plan.term_count, position_bits};
  const auto index = static_cast<uint32_t>(thread);
  Term term = {};
  bool starts_run = false;
  if (index < sorted.count) {
    term = arrays.unsorted_terms[sorted.Position(index)];
    term.levels = sorted.LevelsAt(index);
    starts_run = index == 0 || sorted.Row(index - 1) != sorted.Row(index);
    arrays.terms[plan.first_term + index] = term;
  }
  const uint32_t place = ClaimPlace(&arrays.run_counts[plan.tile], starts_run);
  if (!starts_run) return;
  const int64_t row = static_cast<int64_t>(sorted.Row(index)) - tiles[plan.tile].rows_before;
  arrays.runs[plan.first_term + place] = {term, row, index + 1, sorted.RunEnd(index)};
}

}  // namespace

size_t GpuKernels::UpdateWorkspaceBytes(const Lookup& lookup) const {
  return UpdatePlan(lookup).WorkspaceBytes();
}

void GpuKernels::SortIds(const Lookup& lookup, void* workspace, StreamHandle stream) const {
  const UpdatePlan plan(lookup);
  if (plan.tiles().empty()) return;
  const UpdateArrays arrays = plan.ArraysIn(workspace);
  const int position_bits = plan.sort().first_bit;

  TaskList<int32_t> segments;
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    segments.Add(index, lookup.segments.host[index].id_count);
  }
  segments.Run("MakeKeys", MakeKeysKernel, stream, lookup.tiles.device, lookup.segments.device,
               position_bits, arrays);

  // Both ids and rows are numbered tile by tile, so each tile's keys stay in its own range.
  const uint64_t* sorted =
      plan.sort().Enqueue(arrays.keys, arrays.spare_keys, arrays.sort_scratch, stream);

  EnqueueZeroing(arrays.run_counts, lookup.tiles.size * sizeof(uint32_t), stream);
  TaskList<TilePlan> tiles;
  for (const TilePlan& tile : plan.tiles()) {
    tiles.Add(tile, tile.term_count);
  }
  tiles.Run("FindRuns", FindRunsKernel, stream, lookup.tiles.device, sorted, position_bits, arrays);
}

}  // namespace tessera::gpu
