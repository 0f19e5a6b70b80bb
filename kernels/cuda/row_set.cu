// A set of rows, as a bitmap. A warp reads a chunk of it at once. Counting leaves behind how many
// rows come before each chunk in its tile, which tells each warp where to list its own.

#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/row_layout.h"

namespace tessera::gpu {
namespace {

constexpr int kWordBits = 32;
constexpr int kWordsPerLane = kPackBytes / sizeof(uint32_t);
constexpr int64_t kWordsPerChunk = kRowsPerChunk / kWordBits;
static_assert(kWordsPerChunk == kWarpSize * kWordsPerLane);

using LaneWords = Pack<uint32_t, kWordsPerLane>;

struct SetArrays {
  static constexpr size_t kChunkBytes =
      kWordsPerChunk * sizeof(uint32_t) + sizeof(int64_t) + sizeof(uint32_t);

  static SetArrays In(const void* row_set, Mirrored<TileView> tiles) {
    const int64_t chunks = ChunksOfRowSet(tiles);
    auto* words = static_cast<uint32_t*>(const_cast<void*>(row_set));
    auto* starts = reinterpret_cast<int64_t*>(words + chunks * kWordsPerChunk);
    return {words, starts, reinterpret_cast<uint32_t*>(starts + chunks)};
  }

  __device__ __forceinline__ void Add(int64_t first_chunk, uint64_t row) const {
    uint32_t* word = words + first_chunk * kWordsPerChunk + row / kWordBits;
    const uint32_t bit = 1U << (row % kWordBits);
    // Looking first spares hot rows a queue of atomics. A stale word only costs one more.
    if ((*word & bit) == 0) atomicOr(word, bit);
  }

  __device__ __forceinline__ LaneWords WordsOf(int64_t chunk, int lane) const {
    return Load<kWordsPerLane>(words + chunk * kWordsPerChunk + lane * kWordsPerLane);
  }

  uint32_t* words;
  // CountRows writes these for each chunk: the rows before it in its tile, and its own.
  int64_t* starts;
  uint32_t* counts;
};

// This and the next kernel have a thread for each id.
__global__ void AddLookupRowsKernel(const __grid_constant__ TaskGrid<int32_t> grid,
                                    const TileView* tiles, const Segment* segments, SetArrays set) {
  const auto [index, id] = grid.Locate();
  const Segment& segment = segments[index];
  if (id < segment.id_count) set.Add(FirstChunkOf(tiles, segment.tile), segment.ids[id]);
}

__global__ void AddRowsKernel(const __grid_constant__ TaskGrid<int32_t> grid, const TileView* tiles,
                              const RowList* lists, SetArrays set) {
  const auto [index, id] = grid.Locate();
  const RowList& list = lists[index];
  if (id < list.count) set.Add(FirstChunkOf(tiles, list.tile), list.rows[id]);
}

__device__ __forceinline__ uint32_t CountBits(const LaneWords& words) {
  uint32_t count = 0;
#pragma unroll
  for (int i = 0; i < kWordsPerLane; ++i) {
    count += __popc(words[i]);
  }
  return count;
}

// The sum over this lane and all before it. The whole warp must call it.
__device__ __forceinline__ uint32_t SumUpToLane(uint32_t value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const uint32_t earlier = __shfl_sync(kWholeWarp, value, max(lane - distance, 0));
    if (lane >= distance) value += earlier;
  }
  return value;
}

// A warp for each chunk.
__global__ void CountChunksKernel(SetArrays set, int64_t chunks) {
  const int64_t chunk = (int64_t{blockIdx.x} * kBlockSize + threadIdx.x) / kWarpSize;
  if (chunk >= chunks) return;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const uint32_t count = SumUpToLane(CountBits(set.WordsOf(chunk, lane)), lane);
  if (lane == kWarpSize - 1) set.counts[chunk] = count;
}

// A block for each tile, and a run of its chunks for each thread.
__global__ void SumChunksKernel(const TileView* tiles, SetArrays set, int64_t* tile_counts) {
  const auto tile = static_cast<int32_t>(blockIdx.x);
  const int64_t chunks = ChunksOf(tiles[tile]);
  const int64_t run = CeilDiv(chunks, kBlockSize);
  const int64_t begin = threadIdx.x * run;
  const int64_t end = min(begin + run, chunks);
  const uint32_t* __restrict__ counts = set.counts + FirstChunkOf(tiles, tile);
  int64_t* __restrict__ starts = set.starts + FirstChunkOf(tiles, tile);

  int64_t own = 0;
#pragma unroll 8
  for (int64_t chunk = begin; chunk < end; ++chunk) {
    own += counts[chunk];
  }
  auto* sums = reinterpret_cast<int64_t*>(SharedFloats());
  sums[threadIdx.x] = own;
  __syncthreads();
  int64_t before = 0;
#pragma unroll 4
  for (uint32_t other = 0; other < threadIdx.x; ++other) {
    before += sums[other];
  }
#pragma unroll 8
  for (int64_t chunk = begin; chunk < end; ++chunk) {
    starts[chunk] = before;
    before += counts[chunk];
  }
  if (threadIdx.x == kBlockSize - 1) tile_counts[tile] = before;
}

// A warp for each chunk of a list's tile.
__global__ void ListRowsKernel(const __grid_constant__ TaskGrid<int32_t> grid,
                               const TileView* tiles, const RowList* lists, SetArrays set) {
  const auto [index, thread] = grid.Locate();
  const RowList& list = lists[index];
  if (thread / kWarpSize >= ChunksOf(tiles[list.tile])) return;
  const int64_t chunk = FirstChunkOf(tiles, list.tile) + thread / kWarpSize;
  if (set.counts[chunk] == 0) return;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const LaneWords words = set.WordsOf(chunk, lane);
  const uint32_t own = CountBits(words);
  int64_t* target = list.rows + set.starts[chunk] + (SumUpToLane(own, lane) - own);
#pragma unroll
  for (int i = 0; i < kWordsPerLane; ++i) {
    const int64_t first_row = (thread * kWordsPerLane + i) * kWordBits;
    for (uint32_t bits = words[i]; bits != 0; bits &= bits - 1) {
      *target++ = first_row + __ffs(static_cast<int>(bits)) - 1;
    }
  }
}

}  // namespace

size_t GpuKernels::RowSetBytes(Mirrored<TileView> tiles) const {
  return ChunksOfRowSet(tiles) * SetArrays::kChunkBytes;
}

void GpuKernels::AddLookupRows(const Lookup& lookup, void* row_set, StreamHandle stream) const {
  TaskList<int32_t> tasks;
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    const Segment& segment = lookup.segments.host[index];
    if (lookup.tiles.host[segment.tile].gradient == nullptr) tasks.Add(index, segment.id_count);
  }
  tasks.Run("AddLookupRows", AddLookupRowsKernel, stream, lookup.tiles.device,
            lookup.segments.device, SetArrays::In(row_set, lookup.tiles));
}

void GpuKernels::AddRows(Mirrored<TileView> tiles, Mirrored<RowList> lists, void* row_set,
                         StreamHandle stream) const {
  TaskList<int32_t> tasks;
  for (int32_t index = 0; index < lists.size; ++index) {
    tasks.Add(index, lists.host[index].count);
  }
  tasks.Run("AddRows", AddRowsKernel, stream, tiles.device, lists.device,
            SetArrays::In(row_set, tiles));
}

void GpuKernels::CountRows(Mirrored<TileView> tiles, void* row_set, int64_t* counts,
                           StreamHandle stream) const {
  const SetArrays set = SetArrays::In(row_set, tiles);
  const int64_t chunks = ChunksOfRowSet(tiles);
  Launch("CountChunks", CountChunksKernel, {.blocks = CeilDiv(chunks * kWarpSize, kBlockSize)},
         stream, set, chunks);
  Launch("SumChunks", SumChunksKernel,
         {.blocks = tiles.size, .shared_floats = kBlockSize * sizeof(int64_t) / sizeof(float)},
         stream, tiles.device, set, counts);
}

void GpuKernels::ListRows(Mirrored<TileView> tiles, Mirrored<RowList> lists, const void* row_set,
                          StreamHandle stream) const {
  TaskList<int32_t> tasks;
  for (int32_t index = 0; index < lists.size; ++index) {
    const RowList& list = lists.host[index];
    if (list.count > 0) tasks.Add(index, ChunksOf(tiles.host[list.tile]) * kWarpSize);
  }
  tasks.Run("ListRows", ListRowsKernel, stream, tiles.device, lists.device,
            SetArrays::In(row_set, tiles));
}

void GpuKernels::ClearRows(Mirrored<TileView> tiles, void* row_set, StreamHandle stream) const {
  EnqueueZeroing(row_set, RowSetBytes(tiles), stream);
}

}  // namespace tessera::gpu
