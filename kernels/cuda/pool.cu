// The forward pass of the tables. A thread owns one pack of columns, and walks the ids of a few
// consecutive bags in order. Neighbouring threads hold the rest of the row, so a warp reads one
// wide row or several narrow ones at once, and threads never need each other.

#include <algorithm>

#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace tessera::gpu {
namespace {

// A thread asks for this many rows before it waits for the first, across the ends of bags too.
constexpr int kRowsInFlight = 4;
// A thread takes enough short bags to have about this many ids.
constexpr int64_t kIdsPerThread = 8;

struct PoolTask {
  int32_t segment;
  int16_t bags_per_thread;
  bool packed;
};

template <typename T, int N>
__device__ __forceinline__ void PoolBags(const Segment& segment, const TileView& tile,
                                         int bags_per_thread, int64_t thread, float* pooled) {
  const int32_t width = tile.width;
  const int32_t packs = width / N;
  const int64_t group = thread / packs;
  const int64_t first_bag = group * bags_per_thread;
  if (first_bag >= segment.bags) return;
  const int64_t column = (thread - group * packs) * N;
  const int64_t stride = segment.pooled_stride;
  const T* table = static_cast<const T*>(tile.weights) + column;
  const int64_t* ids = segment.ids;
  const float* weights = segment.weights;
  const int64_t* offsets = segment.offsets + first_bag;
  float* target = pooled + segment.pooled_offset + first_bag * stride + column;

  int bags_left = static_cast<int>(min(int64_t{bags_per_thread}, segment.bags - first_bag));
  const auto end = static_cast<uint32_t>(offsets[bags_left]);
  auto bag_end = static_cast<uint32_t>(offsets[1]);
  Floats<N> sum = {};
  const auto finish_bag = [&] {
    Store(target, sum);
    sum = {};
    target += stride;
    ++offsets;
    --bags_left;
  };

  for (auto first = static_cast<uint32_t>(offsets[0]); first < end; first += kRowsInFlight) {
    // Past the end the last id is read again, which costs no traffic and keeps out branches.
    Pack<T, N> rows[kRowsInFlight];
    float factors[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const uint32_t position = min(first + i, end - 1);
      rows[i] = Load<N>(table + ids[position] * width);
      factors[i] = weights == nullptr ? 1.0F : weights[position];
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (first + i >= end) break;
      while (first + i == bag_end) {
        finish_bag();
        bag_end = static_cast<uint32_t>(offsets[1]);
      }
      Accumulate(sum, rows[i], factors[i]);
    }
  }
#pragma unroll 1
  while (bags_left > 0) {
    finish_bag();
  }
}

template <typename T>
__device__ __forceinline__ void PoolAs(const PoolTask& task, const Segment& segment,
                                       const TileView& tile, int64_t thread, float* pooled) {
  if (task.packed) {
    PoolBags<T, kPackBytes / sizeof(T)>(segment, tile, task.bags_per_thread, thread, pooled);
  } else {
    PoolBags<T, 1>(segment, tile, task.bags_per_thread, thread, pooled);
  }
}

__global__ void __launch_bounds__(kBlockSize, 4)
    PoolKernel(const __grid_constant__ TaskGrid<PoolTask> grid, const TileView* tiles,
               const Segment* segments, float* pooled) {
  const auto [task, thread] = grid.Locate();
  const Segment& segment = segments[task.segment];
  const TileView& tile = tiles[segment.tile];
  if (tile.dtype == Dtype::kFp32) {
    PoolAs<float>(task, segment, tile, thread, pooled);
  } else if (tile.dtype == Dtype::kFp16) {
    PoolAs<Fp16>(task, segment, tile, thread, pooled);
  } else {
    PoolAs<Bf16>(task, segment, tile, thread, pooled);
  }
}

struct SumTask {
  int32_t sum;
  bool packed;
};

template <int N>
__device__ __forceinline__ void SumPack(const BlockSum& sum, const Block* sources, int64_t rows,
                                        int64_t thread, float* buffer) {
  const int32_t packs = sum.width / N;
  const int64_t row = thread / packs;
  if (row >= rows) return;
  float* column = buffer + (thread - row * packs) * N;
  const Block* blocks = sources + sum.first_source;
  Floats<N> total = Load<N>(column + blocks[0].offset + row * blocks[0].stride);
#pragma unroll 4
  for (int32_t i = 1; i < sum.source_count; ++i) {
    Accumulate(total, Load<N>(column + blocks[i].offset + row * blocks[i].stride));
  }
  Store(column + sum.target.offset + row * sum.target.stride, total);
}

__global__ void SumBlocksKernel(const __grid_constant__ TaskGrid<SumTask> grid,
                                const BlockSum* sums, const Block* sources, int64_t rows,
                                float* buffer) {
  const auto [task, thread] = grid.Locate();
  if (task.packed) {
    SumPack<kPackFloats>(sums[task.sum], sources, rows, thread, buffer);
  } else {
    SumPack<1>(sums[task.sum], sources, rows, thread, buffer);
  }
}

}  // namespace

void GpuKernels::Pool(const Lookup& lookup, float* pooled, StreamHandle stream) const {
  TaskList<PoolTask> tasks;
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    const Segment& segment = lookup.segments.host[index];
    const TileView& tile = lookup.tiles.host[segment.tile];
    const int64_t pack = kPackBytes / SizeOf(tile.dtype);
    const bool packed =
        tile.width % pack == 0 &&
        Packable(tile.weights, pooled, segment.pooled_offset, segment.pooled_stride);
    const int64_t bags_per_thread = std::clamp<int64_t>(
        CeilDiv(kIdsPerThread * segment.bags, std::max<int64_t>(segment.id_count, 1)), 1,
        kIdsPerThread);
    tasks.Add({index, static_cast<int16_t>(bags_per_thread), packed},
              CeilDiv(segment.bags, bags_per_thread) * (packed ? tile.width / pack : tile.width));
  }
  tasks.Run("Pool", PoolKernel, stream, lookup.tiles.device, lookup.segments.device, pooled);
}

void GpuKernels::SumBlocks(Mirrored<BlockSum> sums, Mirrored<Block> sources, int64_t rows,
                           float* buffer, StreamHandle stream) const {
  TaskList<SumTask> tasks;
  for (int32_t index = 0; index < sums.size; ++index) {
    const BlockSum& sum = sums.host[index];
    bool packed = Packable(buffer, sum.width, sum.target.offset, sum.target.stride);
    for (int32_t i = 0; i < sum.source_count; ++i) {
      const Block& source = sources.host[sum.first_source + i];
      packed = packed && Packable(source.offset, source.stride);
    }
    tasks.Add({index, packed}, rows * (packed ? sum.width / kPackFloats : sum.width));
  }
  tasks.Run("SumBlocks", SumBlocksKernel, stream, sums.device, sources.device, rows, buffer);
}

}  // namespace tessera::gpu
