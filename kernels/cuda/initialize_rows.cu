// Starts listed rows afresh. A task is one list, and a thread has one element of one of its rows.

#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/random.h"

namespace tessera::gpu {
namespace {

struct ListTask {
  int32_t list;
  float bound;
};

template <typename T>
__device__ __forceinline__ void StoreWeight(const TileView& tile, int64_t element, float weight) {
  static_cast<T*>(tile.weights)[element] = RoundNearest<T>(weight);
}

__global__ void InitializeRowsKernel(const __grid_constant__ TaskGrid<ListTask> grid,
                                     const TileView* tiles, const RowList* lists) {
  const auto [task, thread] = grid.Locate();
  const RowList& list = lists[task.list];
  const TileView& tile = tiles[list.tile];
  const int64_t place = thread / tile.width;
  if (place >= list.count) return;
  const int64_t row = list.rows[place];
  const int64_t column = thread - place * tile.width;

  const uint32_t bits = RandomBits(DeriveKey(tile.table_key, tile.first_row + row),
                                   static_cast<uint32_t>(tile.first_column + column));
  const float weight = UniformFromBits(bits, task.bound);
  const int64_t element = row * tile.width + column;
  if (tile.dtype == Dtype::kFp32) StoreWeight<float>(tile, element, weight);
  if (tile.dtype == Dtype::kFp16) StoreWeight<Fp16>(tile, element, weight);
  if (tile.dtype == Dtype::kBf16) StoreWeight<Bf16>(tile, element, weight);

  const StateWidths state = StateWidthsOf(tile.optimizer.kind, tile.width);
  if (column < state.first) tile.first_state[row * state.first + column] = 0.0F;
  if (column < state.second) tile.second_state[row * state.second + column] = 0.0F;
}

}  // namespace

void GpuKernels::InitializeRows(Mirrored<TileView> tiles, Mirrored<RowList> lists,
                                std::span<const float> bounds, StreamHandle stream) const {
  TaskList<ListTask> tasks;
  for (int32_t index = 0; index < lists.size; ++index) {
    const RowList& list = lists.host[index];
    tasks.Add({index, bounds[index]}, list.count * tiles.host[list.tile].width);
  }
  tasks.Run("InitializeRows", InitializeRowsKernel, stream, tiles.device, lists.device);
}

}  // namespace tessera::gpu
