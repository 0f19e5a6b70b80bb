// Trained id weights. In the backward pass each id makes a key: the number of its parameter among
// those of all processors, above its term of that parameter's gradient. A stable sort brings each
// parameter's terms together, and they are summed in two levels, in an order that the ids fix.

#include <vector>

#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/radix_sort.h"
#include "kernels/cuda/row_update.cuh"
#include "kernels/cuda/search.cuh"
#include "kernels/processors.h"

namespace tessera::gpu {
namespace {

constexpr int kTermBits = 32;
// Consecutive ids that share one search for their bag.
constexpr int64_t kIdsPerGroup = 4;
// The first level sums spans of this many sorted keys.
constexpr uint32_t kSpanKeys = 512;

// A thread for each id.
__global__ void ApplyProcessorsKernel(const __grid_constant__ TaskGrid<int32_t> grid,
                                      const Segment* segments, const Processor* processors) {
  const auto [index, id] = grid.Locate();
  const Segment& segment = segments[index];
  if (id >= segment.id_count) return;
  const WeightFunction function(processors[segment.processor]);
  const_cast<float*>(segment.weights)[id] = function.Weight(segment.processor_inputs[id]);
}

struct TermTask {
  int32_t segment;
  uint32_t first_key;
  uint32_t first_parameter;
  uint8_t lanes;
  bool packed;
};

// This lane's part of the dot product of a row and a gradient.
template <typename T, int N>
__device__ __forceinline__ float DotPacks(const TileView& tile, int64_t row, const float* gradient,
                                          const RowGroup& group) {
  const int32_t width = tile.width;
  const T* weights = static_cast<const T*>(tile.weights) + row * width;
  float sum = 0.0F;
#pragma unroll 1
  for (int32_t column = group.lane * N; column < width; column += group.size * N) {
    const Pack<T, N> values = Load<N>(weights + column);
    const Floats<N> gradients = Load<N>(gradient + column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      sum = AddWeighted(sum, Widen(values[i]), gradients[i]);
    }
  }
  return sum;
}

template <typename T>
__device__ __forceinline__ float DotAs(bool packed, const TileView& tile, int64_t row,
                                       const float* gradient, const RowGroup& group) {
  if (!packed) return DotPacks<T, 1>(tile, row, gradient, group);
  return DotPacks<T, kPackBytes / sizeof(T)>(tile, row, gradient, group);
}

__device__ __forceinline__ float Dot(bool packed, const TileView& tile, int64_t row,
                                     const float* gradient, const RowGroup& group) {
  if (tile.dtype == Dtype::kFp32) return DotAs<float>(packed, tile, row, gradient, group);
  if (tile.dtype == Dtype::kFp16) return DotAs<Fp16>(packed, tile, row, gradient, group);
  return DotAs<Bf16>(packed, tile, row, gradient, group);
}

// A group for each few ids.
__global__ void MakeTermsKernel(const __grid_constant__ TaskGrid<TermTask> grid,
                                const TileView* tiles, const Segment* segments,
                                const Processor* processors, const float* gradients,
                                uint64_t* keys) {
  const auto [task, thread] = grid.Locate();
  const auto group = RowGroup::Of(thread, task.lanes);
  const Segment& segment = segments[task.segment];
  const int64_t first = group.index * kIdsPerGroup;
  if (first >= segment.id_count) return;
  const int64_t end = min(first + kIdsPerGroup, segment.id_count);
  const WeightFunction function(processors[segment.processor]);
  uint32_t bag = BagOf(segment, first);
#pragma unroll 1
  for (int64_t id = first; id < end; ++id) {
    if (segment.offsets[bag + 1] <= id) ++bag;
    // Any number of empty bags may lie between two ids.
    if (segment.offsets[bag + 1] <= id) bag = BagOf(segment, id);
    const float* gradient = gradients + segment.pooled_offset + bag * segment.pooled_stride;
    const float dot =
        group.Sum(Dot(task.packed, tiles[segment.tile], segment.ids[id], gradient, group));
    if (group.lane != 0) continue;
    const float input = segment.processor_inputs[id];
    const uint64_t parameter = task.first_parameter + function.ParameterOf(input);
    keys[task.first_key + id] = parameter << kTermBits | BitsOf(dot * function.Slope(input));
  }
}

struct SortedTerms {
  // The first key of this parameter or a later one.
  __device__ __forceinline__ uint32_t Start(uint32_t parameter) const {
    return LastWhere(0, count + 1,
                     [&](uint32_t index) { return keys[index - 1] >> kTermBits < parameter; });
  }

  // This lane's part of a warp's sum.
  __device__ __forceinline__ double Sum(uint32_t begin, uint32_t end, int lane) const {
    double sum = 0;
#pragma unroll 4
    for (uint32_t index = begin + lane; index < end; index += kWarpSize) {
      sum += FloatFromBits(static_cast<uint32_t>(keys[index]));
    }
    return sum;
  }

  const uint64_t* keys;
  uint32_t count;
  float* span_sums;  // Only those of spans with one parameter are used.
};

// A warp for each whole span.
__global__ void SumSpansKernel(SortedTerms terms) {
  const auto warp = RowGroup::Of(int64_t{blockIdx.x} * kBlockSize + threadIdx.x, kWarpSize);
  if (warp.index >= terms.count / kSpanKeys) return;
  const uint32_t begin = static_cast<uint32_t>(warp.index) * kSpanKeys;
  const float sum = warp.Sum(static_cast<float>(terms.Sum(begin, begin + kSpanKeys, warp.lane)));
  if (warp.lane == 0) terms.span_sums[warp.index] = sum;
}

struct ParameterTask {
  int32_t processor;
  uint32_t first_parameter;
};

// A warp for each parameter. It adds the spans that its terms fill, and the terms on either side.
__global__ void SumParametersKernel(const __grid_constant__ TaskGrid<ParameterTask> grid,
                                    const Processor* processors, SortedTerms terms) {
  const auto [task, thread] = grid.Locate();
  const auto warp = RowGroup::Of(thread, kWarpSize);
  const Processor& processor = processors[task.processor];
  if (warp.index >= processor.size) return;
  const uint32_t parameter = task.first_parameter + static_cast<uint32_t>(warp.index);
  const uint32_t begin = terms.Start(parameter);
  const uint32_t end = terms.Start(parameter + 1);
  const uint32_t left_end = min((begin + kSpanKeys - 1) / kSpanKeys * kSpanKeys, end);
  const uint32_t right_begin = max(end / kSpanKeys * kSpanKeys, left_end);
  double sum = terms.Sum(begin, left_end, warp.lane) + terms.Sum(right_begin, end, warp.lane);
#pragma unroll 4
  for (uint32_t span = left_end / kSpanKeys + warp.lane; span < right_begin / kSpanKeys;
       span += kWarpSize) {
    sum += terms.span_sums[span];
  }
  const float total = warp.Sum(static_cast<float>(sum));
  if (warp.lane == 0) processor.gradients[warp.index] = total;
}

// The workspace holds the keys twice, then the spans' sums, and then the sort's scratch space.
struct BackwardPlan {
  BackwardPlan(const Lookup& lookup, Mirrored<Processor> processors) {
    int64_t parameters = 0;
    for (int32_t index = 0; index < processors.size; ++index) {
      first_parameters.push_back(static_cast<uint32_t>(parameters));
      parameters += processors.host[index].size;
    }
    for (int32_t index = 0; index < lookup.segments.size; ++index) {
      const Segment& segment = lookup.segments.host[index];
      if (segment.processor >= 0) sort.count += static_cast<int32_t>(segment.id_count);
    }
    sort.first_bit = kTermBits;
    sort.end_bit = kTermBits + BitsFor(parameters);
    key_bytes = AlignedBytes(sort.count * sizeof(uint64_t));
    scratch_offset = 2 * key_bytes + AlignedBytes(sort.count / kSpanKeys * sizeof(float));
  }

  std::vector<uint32_t> first_parameters;
  RadixSort sort;
  size_t key_bytes = 0;
  size_t scratch_offset = 0;
};

TaskList<TermTask> TermTasks(const Lookup& lookup, const BackwardPlan& plan,
                             const float* gradients) {
  TaskList<TermTask> tasks;
  uint32_t first_key = 0;
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    const Segment& segment = lookup.segments.host[index];
    if (segment.processor < 0) continue;
    const TileView& tile = lookup.tiles.host[segment.tile];
    const int64_t pack = kPackBytes / SizeOf(tile.dtype);
    const bool packed =
        tile.width % pack == 0 &&
        Packable(tile.weights, gradients, segment.pooled_offset, segment.pooled_stride);
    const int lanes = LanesFor(packed ? tile.width / pack : tile.width);
    tasks.Add({index, first_key, plan.first_parameters[segment.processor],
               static_cast<uint8_t>(lanes), packed},
              CeilDiv(segment.id_count, kIdsPerGroup) * lanes);
    first_key += static_cast<uint32_t>(segment.id_count);
  }
  return tasks;
}

}  // namespace

void GpuKernels::ApplyProcessors(const Lookup& lookup, Mirrored<Processor> processors,
                                 StreamHandle stream) const {
  TaskList<int32_t> tasks;
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    const Segment& segment = lookup.segments.host[index];
    if (segment.processor >= 0) tasks.Add(index, segment.id_count);
  }
  tasks.Run("ApplyProcessors", ApplyProcessorsKernel, stream, lookup.segments.device,
            processors.device);
}

size_t GpuKernels::ProcessorWorkspaceBytes(const Lookup& lookup,
                                           Mirrored<Processor> processors) const {
  const BackwardPlan plan(lookup, processors);
  return plan.sort.count == 0 ? 0 : plan.scratch_offset + plan.sort.ScratchBytes();
}

void GpuKernels::ProcessorsBackward(const Lookup& lookup, Mirrored<Processor> processors,
                                    const float* pooled_gradients, void* workspace,
                                    StreamHandle stream) const {
  const BackwardPlan plan(lookup, processors);
  SortedTerms terms = {nullptr, static_cast<uint32_t>(plan.sort.count), nullptr};
  if (terms.count > 0) {
    auto* bytes = static_cast<std::byte*>(workspace);
    auto* keys = reinterpret_cast<uint64_t*>(bytes);
    TermTasks(lookup, plan, pooled_gradients)
        .Run("MakeTerms", MakeTermsKernel, stream, lookup.tiles.device, lookup.segments.device,
             processors.device, pooled_gradients, keys);
    terms.keys = plan.sort.Enqueue(keys, reinterpret_cast<uint64_t*>(bytes + plan.key_bytes),
                                   bytes + plan.scratch_offset, stream);
    terms.span_sums = reinterpret_cast<float*>(bytes + 2 * plan.key_bytes);
    Launch("SumSpans", SumSpansKernel,
           {.blocks = CeilDiv(terms.count / kSpanKeys, kBlockSize / kWarpSize)}, stream, terms);
  }
  TaskList<ParameterTask> tasks;
  for (int32_t index = 0; index < processors.size; ++index) {
    tasks.Add({index, plan.first_parameters[index]},
              int64_t{processors.host[index].size} * kWarpSize);
  }
  tasks.Run("SumParameters", SumParametersKernel, stream, processors.device, terms);
}

}  // namespace tessera::gpu
