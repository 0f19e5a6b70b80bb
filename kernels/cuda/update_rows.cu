// The backward pass of the tables, fused with the optimizer. First the tree of update_plan.cuh is
// summed, a level to a launch; that spreads hot rows, and all of a tiny table, over the whole GPU.
// Then one group of threads finishes each row's sum and updates the row.

#include <vector>

#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/row_update.cuh"
#include "kernels/cuda/update_plan.cuh"
#include "kernels/optimizer_dispatch.h"

namespace tessera::gpu {
namespace {

constexpr int kTermsInFlight = 4;
// A tile with more rows to update than fill a GPU gives each group a few, to start fewer blocks.
constexpr int64_t kGroupsToFillGpu = 4096;
constexpr int64_t kRunsPerGroup = 4;

// One level of a tile's tree. The items of level 0 are the terms.
struct Level {
  __device__ __forceinline__ Level Above(int32_t width) const {
    return {terms, nodes + (is_terms ? 0 : int64_t{size} * width), size >> kFanInBits, false};
  }

  const Term* terms;
  float* nodes;  // This level's, or level 1's if this is level 0.
  uint32_t size;
  bool is_terms;
};

__device__ __forceinline__ Level TermsOf(const TilePlan& plan, const UpdateArrays& arrays) {
  return {arrays.terms + plan.first_term, arrays.nodes + plan.first_node_float, plan.term_count,
          true};
}

// Adds a pack of columns of the items [begin, end) to `sum`, in order.
template <int N>
__device__ __forceinline__ void AddItems(Floats<N>& sum, const Level& level, uint32_t begin,
                                         uint32_t end, const float* gradients, int32_t width,
                                         int32_t column) {
  const float* base = (level.is_terms ? gradients : level.nodes) + column;
#pragma unroll 1
  for (; begin < end; begin += kTermsInFlight) {
    // Past the end the last item is read again, which costs no traffic and keeps out branches.
    Term items[kTermsInFlight];
#pragma unroll
    for (int i = 0; i < kTermsInFlight; ++i) {
      const uint32_t index = min(begin + i, end - 1);
      items[i] = level.is_terms ? level.terms[index] : Term{int64_t{index} * width, 1.0F, 0};
    }
    Floats<N> values[kTermsInFlight];
#pragma unroll
    for (int i = 0; i < kTermsInFlight; ++i) {
      values[i] = Load<N>(base + items[i].gradient_offset);
    }
#pragma unroll
    for (int i = 0; i < kTermsInFlight; ++i) {
      if (begin + i < end) Accumulate(sum, values[i], items[i].weight);
    }
  }
}

// A pack of a row's gradient. It climbs the tree, adding at each level the items at either end of
// the run that no node above covers.
template <int N>
__device__ __forceinline__ Floats<N> SumRun(const Run& run, Level level, const float* gradients,
                                            int32_t width, int32_t column) {
  Floats<N> sum = {};
  Accumulate(sum, Load<N>(gradients + run.first.gradient_offset + column), run.first.weight);
  for (uint32_t begin = run.rest_begin, end = run.rest_end; begin < end;) {
    const uint32_t left_end = min((begin + kFanIn - 1) & ~(kFanIn - 1), end);
    const uint32_t right_begin = max(end & ~(kFanIn - 1), left_end);
    AddItems(sum, level, begin, left_end, gradients, width, column);
    AddItems(sum, level, right_begin, end, gradients, width, column);
    begin = left_end >> kFanInBits;
    end = right_begin >> kFanInBits;
    level = level.Above(width);
  }
  return sum;
}

template <int N>
__device__ __forceinline__ void SumNode(Level below, int height, const RowGroup& group,
                                        const float* gradients, int32_t width) {
  const Term* terms = below.terms;
  for (int i = 1; i < height; ++i) {
    below = below.Above(width);
  }
  const Level level = below.Above(width);
  if (group.index >= level.size) return;
  const auto node = static_cast<uint32_t>(group.index);
  if (terms[node << (height * kFanInBits)].levels < height) return;
  for (int32_t column = group.lane * N; column < width; column += group.size * N) {
    Floats<N> sum = {};
    AddItems(sum, below, node * kFanIn, (node + 1) * kFanIn, gradients, width, column);
    Store(level.nodes + int64_t{node} * width + column, sum);
  }
}

// A group for each node of one level.
__global__ void __launch_bounds__(kBlockSize, 4)
    SumLevelKernel(const __grid_constant__ TaskGrid<TilePlan> grid, const TileView* tiles,
                   int height, UpdateArrays arrays, const float* gradients) {
  const auto [plan, thread] = grid.Locate();
  const auto group = RowGroup::Of(thread, plan.shape.lanes);
  const int32_t width = tiles[plan.tile].width;
  if (plan.shape.packed) {
    SumNode<kPackFloats>(TermsOf(plan, arrays), height, group, gradients, width);
  } else {
    SumNode<1>(TermsOf(plan, arrays), height, group, gradients, width);
  }
}

// The groups that update a tile.
TESSERA_HOST_DEVICE int64_t GroupsFor(const TilePlan& plan, const TileView& tile) {
  const int64_t most_runs = plan.term_count < tile.rows ? plan.term_count : tile.rows;
  return most_runs < kGroupsToFillGpu * kRunsPerGroup ? most_runs : most_runs / kRunsPerGroup;
}

template <int N, OptimizerKind kKind>
__device__ __forceinline__ void UpdateRuns(const TilePlan& plan, const TileView& tile,
                                           const RowGroup& group, const UpdateArrays& arrays,
                                           const float* gradients, const OptimizerStep& step) {
  const auto groups = static_cast<uint32_t>(GroupsFor(plan, tile));
  if (group.index >= groups) return;
  const uint32_t run_count = arrays.run_counts[plan.tile];
  const int32_t width = tile.width;
  for (auto index = static_cast<uint32_t>(group.index); index < run_count; index += groups) {
    const Run run = arrays.runs[plan.first_term + index];
    const auto gradient_at = [&](int32_t column) {
      return SumRun<N>(run, TermsOf(plan, arrays), gradients, width, column);
    };
    if (tile.gradient == nullptr) {
      UpdateRow<N, kKind>(tile, run.row, group, step, [&](int32_t column) {
        return Scaled(gradient_at(column), step.gradient_scale);
      });
      continue;
    }
    for (int32_t column = group.lane * N; column < width; column += group.size * N) {
      Store(tile.gradient + run.row * width + column, gradient_at(column));
    }
    if (group.lane == 0) tile.gradient[tile.rows * width + run.row] = 1.0F;
  }
}

// LAMB needs more registers than three blocks leave it.
template <OptimizerKind kKind>
__global__ void __launch_bounds__(kBlockSize, IsLamb(kKind) ? 2 : 3)
    UpdateRowsKernel(const __grid_constant__ TaskGrid<TilePlan> grid, const TileView* tiles,
                     UpdateArrays arrays, const float* gradients, OptimizerStep step) {
  const auto [plan, thread] = grid.Locate();
  const auto group = RowGroup::Of(thread, plan.shape.lanes);
  if (plan.shape.packed) {
    UpdateRuns<kPackFloats, kKind>(plan, tiles[plan.tile], group, arrays, gradients, step);
  } else {
    UpdateRuns<1, kKind>(plan, tiles[plan.tile], group, arrays, gradients, step);
  }
}

struct ReplicaTask {
  int32_t tile;
  RowShape shape;
};

template <int N, OptimizerKind kKind>
__device__ __forceinline__ void UpdateIfMarked(const TileView& tile, const RowGroup& group,
                                               const OptimizerStep& step) {
  const int64_t row = group.index;
  if (row >= tile.rows) return;
  // Only the leader reads the mark, as it may clear it before the other lanes come to look.
  float* mark = tile.gradient + tile.rows * tile.width + row;
  if (group.FromLeader(group.lane == 0 ? *mark : 0.0F) == 0.0F) return;
  float* gradient = tile.gradient + row * tile.width;
  UpdateRow<N, kKind>(tile, row, group, step,
                      [&](int32_t column) { return Load<N>(gradient + column); });
  for (int32_t column = group.lane * N; column < tile.width; column += group.size * N) {
    Store(gradient + column, Floats<N>{});
  }
  if (group.lane == 0) *mark = 0.0F;
}

// A group for each row.
template <OptimizerKind kKind>
__global__ void __launch_bounds__(kBlockSize, 3)
    UpdateReplicasKernel(const __grid_constant__ TaskGrid<ReplicaTask> grid, const TileView* tiles,
                         OptimizerStep step) {
  const auto [task, thread] = grid.Locate();
  const auto group = RowGroup::Of(thread, task.shape.lanes);
  if (task.shape.packed) {
    UpdateIfMarked<kPackFloats, kKind>(tiles[task.tile], group, step);
  } else {
    UpdateIfMarked<1, kKind>(tiles[task.tile], group, step);
  }
}

}  // namespace

void GpuKernels::UpdateRows(const Lookup& lookup, void* workspace, const float* pooled_gradients,
                            OptimizerSteps steps, StreamHandle stream) const {
  const UpdatePlan plan(lookup);
  if (plan.tiles().empty()) return;
  const UpdateArrays arrays = plan.ArraysIn(workspace);

  for (int height = 1;; ++height) {
    TaskList<TilePlan> nodes;
    for (const TilePlan& tile : plan.tiles()) {
      nodes.Add(tile, (int64_t{tile.term_count} >> (height * kFanInBits)) * tile.shape.lanes);
    }
    if (nodes.empty()) break;
    nodes.Run("SumLevel", SumLevelKernel, stream, lookup.tiles.device, height, arrays,
              pooled_gradients);
  }

  // One launch for each optimizer that has work.
  std::vector<TaskList<TilePlan>> rows(steps.size());
  for (const TilePlan& tile : plan.tiles()) {
    const TileView& view = lookup.tiles.host[tile.tile];
    rows.at(view.optimizer.index).Add(tile, GroupsFor(tile, view) * tile.shape.lanes);
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    WithOptimizer(steps[index].kind, [&](auto kind) {
      rows[index].Run("UpdateRows", UpdateRowsKernel<decltype(kind)::value>, stream,
                      lookup.tiles.device, arrays, pooled_gradients, steps[index]);
    });
  }
}

void GpuKernels::UpdateReplicatedRows(Mirrored<TileView> tiles, OptimizerSteps steps,
                                      StreamHandle stream) const {
  std::vector<TaskList<ReplicaTask>> tasks(steps.size());
  for (int32_t index = 0; index < tiles.size; ++index) {
    const TileView& tile = tiles.host[index];
    if (tile.gradient == nullptr) continue;
    const RowShape shape = RowShapeOf(tile, /*gradients_packable=*/true);
    tasks.at(tile.optimizer.index).Add({index, shape}, tile.rows * shape.lanes);
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    WithOptimizer(steps[index].kind, [&](auto kind) {
      tasks[index].Run("UpdateReplicatedRows", UpdateReplicasKernel<decltype(kind)::value>, stream,
                       tiles.device, steps[index]);
    });
  }
}

}  // namespace tessera::gpu
