// Moves rows between tiles and a packed buffer. A task is one array of one list, and a thread has
// one pack of it, so that warps run straight through the packed buffer.

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/row_update.cuh"
#include "kernels/row_layout.h"

namespace tessera::gpu {
namespace {

constexpr int kTotalThreads = 1024;

// Of the weights' changes, and of their new values.
using Squares = Floats<2>;

struct ArrayTask {
  int32_t list;
  int32_t first_squares;  // Each block of weights leaves its own in the workspace.
  int16_t array;
  bool packed;
};

struct ArrayTasks {
  explicit ArrayTasks(const PackedRows& rows) : tasks(/*shared_floats=*/2 * kBlockSize) {
    for (int32_t index = 0; index < rows.lists.size; ++index) {
      const RowList& list = rows.lists.host[index];
      const TileView& tile = rows.tiles.host[list.tile];
      for (int16_t which = 0; which < kPackedArrays; ++which) {
        const PackedArray array = PackedArrayOf(tile, list, rows.with_state, which);
        const int64_t pack = which == 0 ? kPackBytes / SizeOf(tile.dtype) : kPackFloats;
        const bool packed = array.width % pack == 0 && Packable(array.data, rows.packed);
        const int64_t threads = (array.end - array.begin) / (packed ? pack : 1);
        tasks.Add({index, static_cast<int32_t>(weight_blocks), which, packed}, threads);
        if (which == 0) weight_blocks += CeilDiv(threads, kBlockSize);
      }
    }
  }

  TaskList<ArrayTask> tasks;
  int64_t weight_blocks = 0;
};

// The pack of one thread, which may lie past the list's last row.
struct PackPlace {
  template <int N>
  static __device__ __forceinline__ PackPlace Of(const PackedArray& array, const RowList& list,
                                                 int64_t thread) {
    const int64_t element = thread * N;
    const int64_t index = element / array.width;
    const bool in_list = index < list.count;
    return {array.begin + element, in_list ? ListedRow(list, index) : 0,
            static_cast<int32_t>(element - index * array.width), in_list};
  }

  int64_t packed_offset;
  int64_t row;
  int32_t column;
  bool in_list;
};

template <typename T, int N>
__device__ __forceinline__ void PackOne(const PackedArray& array, const RowList& list,
                                        int64_t thread, float* packed) {
  const auto place = PackPlace::Of<N>(array, list, thread);
  if (place.packed_offset >= array.end) return;
  Floats<N> values = {};
  if (place.in_list) {
    const auto stored =
        Load<N>(static_cast<const T*>(array.data) + place.row * array.width + place.column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = Widen(stored[i]);
    }
  }
  Store(packed + place.packed_offset, values);
}

template <typename T>
__device__ __forceinline__ void PackAs(const ArrayTask& task, const PackedArray& array,
                                       const RowList& list, int64_t thread, float* packed) {
  if (task.packed) {
    PackOne<T, kPackBytes / sizeof(T)>(array, list, thread, packed);
  } else {
    PackOne<T, 1>(array, list, thread, packed);
  }
}

__global__ void PackRowsKernel(const __grid_constant__ TaskGrid<ArrayTask> grid,
                               const TileView* tiles, const RowList* lists, bool with_state,
                               float* packed) {
  const auto [task, thread] = grid.Locate();
  const RowList& list = lists[task.list];
  const TileView& tile = tiles[list.tile];
  const PackedArray array = PackedArrayOf(tile, list, with_state, task.array);
  if (task.array > 0 || tile.dtype == Dtype::kFp32) {
    PackAs<float>(task, array, list, thread, packed);
  } else if (tile.dtype == Dtype::kFp16) {
    PackAs<Fp16>(task, array, list, thread, packed);
  } else {
    PackAs<Bf16>(task, array, list, thread, packed);
  }
}

// What UnpackRows writes into the tiles.
struct Quotients {
  template <int N>
  __device__ __forceinline__ Floats<N> At(int64_t offset) const {
    Floats<N> values = Load<N>(packed + offset);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] /= divisor;
    }
    return values;
  }

  const float* packed;
  float divisor;
  int64_t rounding_step;
};

template <int N>
__device__ __forceinline__ void UnpackState(const PackedArray& array, const RowList& list,
                                            int64_t thread, const Quotients& quotients) {
  const auto place = PackPlace::Of<N>(array, list, thread);
  if (!place.in_list) return;
  Store(static_cast<float*>(array.data) + place.row * array.width + place.column,
        quotients.At<N>(place.packed_offset));
}

template <typename T, int N>
__device__ __forceinline__ Squares UnpackWeights(const TileView& tile, const PackedArray& array,
                                                 const RowList& list, int64_t thread,
                                                 const Quotients& quotients) {
  Squares squares = {};
  const auto place = PackPlace::Of<N>(array, list, thread);
  if (!place.in_list) return squares;
  const auto old =
      Load<N>(static_cast<const T*>(array.data) + place.row * array.width + place.column);
  const Floats<N> values = quotients.At<N>(place.packed_offset);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float change = values[i] - Widen(old[i]);
    squares[0] += change * change;
    squares[1] += values[i] * values[i];
  }
  StoreRounded<T>(tile, place.row, place.column, values, quotients.rounding_step);
  return squares;
}

template <typename T>
__device__ __forceinline__ Squares UnpackAs(const ArrayTask& task, const TileView& tile,
                                            const PackedArray& array, const RowList& list,
                                            int64_t thread, const Quotients& quotients) {
  if (!task.packed) return UnpackWeights<T, 1>(tile, array, list, thread, quotients);
  return UnpackWeights<T, kPackBytes / sizeof(T)>(tile, array, list, thread, quotients);
}

__global__ void UnpackRowsKernel(const __grid_constant__ TaskGrid<ArrayTask> grid,
                                 const TileView* tiles, const RowList* lists, bool with_state,
                                 Quotients quotients, Squares* block_squares) {
  const auto [task, thread] = grid.Locate();
  const RowList& list = lists[task.list];
  const TileView& tile = tiles[list.tile];
  const PackedArray array = PackedArrayOf(tile, list, with_state, task.array);
  if (task.array > 0) {
    if (task.packed) {
      UnpackState<kPackFloats>(array, list, thread, quotients);
    } else {
      UnpackState<1>(array, list, thread, quotients);
    }
    return;
  }
  Squares squares;
  if (tile.dtype == Dtype::kFp32) {
    squares = UnpackAs<float>(task, tile, array, list, thread, quotients);
  } else if (tile.dtype == Dtype::kFp16) {
    squares = UnpackAs<Fp16>(task, tile, array, list, thread, quotients);
  } else {
    squares = UnpackAs<Bf16>(task, tile, array, list, thread, quotients);
  }
  squares = SumOverBlock(squares, 1);
  if (threadIdx.x == 0) block_squares[task.first_squares + thread / kBlockSize] = squares;
}

// One block.
__global__ void __launch_bounds__(kTotalThreads)
    TotalSquaresKernel(const Squares* block_squares, int64_t blocks, float* total) {
  Squares sum = {};
  for (int64_t block = threadIdx.x; block < blocks; block += kTotalThreads) {
    Accumulate(sum, block_squares[block]);
  }
  sum = SumOverBlock(sum, 1);
  if (threadIdx.x != 0) return;
  total[0] = sum[0];
  total[1] = sum[1];
}

}  // namespace

void GpuKernels::PackRows(const PackedRows& rows, StreamHandle stream) const {
  ArrayTasks(rows).tasks.Run("PackRows", PackRowsKernel, stream, rows.tiles.device,
                             rows.lists.device, rows.with_state, rows.packed);
}

size_t GpuKernels::UnpackWorkspaceBytes(const PackedRows& rows) const {
  return ArrayTasks(rows).weight_blocks * sizeof(Squares);
}

void GpuKernels::UnpackRows(const PackedRows& rows, float divisor, int64_t step, float* squares,
                            void* workspace, StreamHandle stream) const {
  const ArrayTasks arrays(rows);
  auto* block_squares = static_cast<Squares*>(workspace);
  arrays.tasks.Run("UnpackRows", UnpackRowsKernel, stream, rows.tiles.device, rows.lists.device,
                   rows.with_state, Quotients{rows.packed, divisor, ~step}, block_squares);
  Launch("TotalSquares", TotalSquaresKernel, {1, kTotalThreads, 2 * kTotalThreads}, stream,
         block_squares, arrays.weight_blocks, squares);
}

}  // namespace tessera::gpu
