// DLRM's interaction. A block works on one sample. It copies panels of up to 64 of the sample's
// vectors into shared memory, a chunk of columns at a time, and each thread keeps a 4 x 4 patch of
// results in registers. Up to 63 features fit one panel, and every input is then read once.

#include <cuda_pipeline_primitives.h>

#include <algorithm>

#include "kernels/cuda/gpu_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace tessera::gpu {
namespace {

constexpr int kPatch = 4;
constexpr int kMaxPanel = 64;
constexpr int kMaxForwardChunk = 32;
constexpr int kMaxBackwardThreads = kMaxPanel / kPatch * kWarpSize;

struct Shape {
  int32_t vectors;
  int32_t dim;
  int32_t panels;
  int32_t panel;  // The vectors of a panel: a multiple of kPatch.
  int32_t chunk;  // The columns of a chunk.
};

Shape ShapeOf(const InteractionInputs& inputs) {
  const int64_t vectors = 1 + inputs.embeddings.columns / inputs.dense.columns;
  const int64_t panels = CeilDiv(vectors, kMaxPanel);
  return {.vectors = static_cast<int32_t>(vectors),
          .dim = static_cast<int32_t>(inputs.dense.columns),
          .panels = static_cast<int32_t>(panels),
          .panel = static_cast<int32_t>(CeilDiv(vectors, panels * kPatch) * kPatch)};
}

__device__ __forceinline__ float* VectorOf(const InteractionInputs& inputs, int64_t sample,
                                           int32_t vector) {
  return vector == 0 ? At(inputs.dense, sample, 0)
                     : At(inputs.embeddings, sample, (vector - 1) * inputs.dense.columns);
}

// The output's column for the product of two different vectors.
__device__ __forceinline__ int64_t ColumnOfPair(const Shape& shape, int32_t one, int32_t other) {
  const int32_t low = min(one, other);
  const int64_t earlier_pairs = int64_t{low} * (2 * shape.vectors - low - 1) >> 1;
  return earlier_pairs + (shape.dim + max(one, other) - low - 1);
}

// Starts to copy a chunk of a panel to `target`, with zeros beyond the sample's edges.
template <int N>
__device__ __forceinline__ void StagePanel(const InteractionInputs& inputs, const Shape& shape,
                                           int64_t sample, int32_t first_vector,
                                           int32_t first_column, float* target, int32_t stride) {
  // A chunk has a power of two of packs, which divides the size of the block.
  const uint32_t packs = shape.chunk / N;
  const auto column = static_cast<int32_t>(threadIdx.x & (packs - 1)) * N;
  const int shift = __popc(packs - 1);
  for (auto row = static_cast<int32_t>(threadIdx.x >> shift); row < shape.panel;
       row += static_cast<int32_t>(blockDim.x >> shift)) {
    float* slot = target + row * stride + column;
    if (first_vector + row < shape.vectors && first_column + column < shape.dim) {
      const float* source = VectorOf(inputs, sample, first_vector + row) + first_column + column;
      __pipeline_memcpy_async(slot, source, sizeof(Floats<N>));
    } else {
      Store(slot, Floats<N>{});
    }
  }
}

__device__ __forceinline__ void AwaitStaging() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

// A patch's vectors are `step` floats apart, from `left` and from `right` on.
__device__ __forceinline__ void AddProducts(const float* left, const float* right, int32_t step,
                                            int32_t columns, float (&sums)[kPatch][kPatch]) {
#pragma unroll 1
  for (int32_t column = 0; column < columns; column += kPackFloats) {
    Floats<kPackFloats> rights[kPatch];
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      rights[j] = Load<kPackFloats>(right + j * step + column);
    }
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const Floats<kPackFloats> lefts = Load<kPackFloats>(left + i * step + column);
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
#pragma unroll
        for (int k = 0; k < kPackFloats; ++k) {
          sums[i][j] += lefts[k] * rights[j][k];
        }
      }
    }
  }
}

// The padding puts the packs of neighbouring vectors in different banks of shared memory.
TESSERA_HOST_DEVICE int32_t ForwardStride(const Shape& shape) {
  return shape.chunk + kPackFloats;
}

// A panel's vectors are dealt in turn into `hands` of kPatch, and a thread multiplies two hands.
// Thread t takes hand t % hands and the one t / hands further round, so that within one panel the
// first threads alone meet every pair of hands once.
TESSERA_HOST_DEVICE int32_t PatchCount(int32_t hands, bool one_panel) {
  return one_panel ? hands * (hands + 1) / 2 : hands * hands;
}

// A block for each sample and pair of panels.
template <int N>
__global__ void __launch_bounds__(kBlockSize, 3)
    InteractKernel(InteractionInputs inputs, Shape shape, Matrix output) {
  const auto block = static_cast<int32_t>(blockIdx.x);
  const auto thread = static_cast<int32_t>(threadIdx.x);
  const int64_t sample = block / (shape.panels * shape.panels);
  const int32_t first_left = block / shape.panels % shape.panels * shape.panel;
  const int32_t first_right = block % shape.panels * shape.panel;
  if (first_left > first_right) return;
  const bool one_panel = first_left == first_right;

  const int32_t stride = ForwardStride(shape);
  float* left = SharedFloats();
  float* right = one_panel ? left : left + shape.panel * stride;
  const int32_t hands = shape.panel / kPatch;
  const bool has_patch = thread < PatchCount(hands, one_panel);
  const int32_t left_hand = thread % hands;
  const int32_t right_hand = (left_hand + thread / hands) % hands;

  float sums[kPatch][kPatch] = {};
  for (int32_t column = 0; column < shape.dim; column += shape.chunk) {
    StagePanel<N>(inputs, shape, sample, first_left, column, left, stride);
    if (!one_panel) StagePanel<N>(inputs, shape, sample, first_right, column, right, stride);
    AwaitStaging();
    if (first_right == 0 && thread < min(shape.chunk, shape.dim - column)) {
      *At(output, sample, column + thread) = left[thread];
    }
    if (has_patch) {
      AddProducts(left + left_hand * stride, right + right_hand * stride, hands * stride,
                  shape.chunk, sums);
    }
    __syncthreads();
  }

  if (!has_patch) return;
  const bool one_hand = one_panel && left_hand == right_hand;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const int32_t one = first_left + left_hand + i * hands;
      const int32_t other = first_right + right_hand + j * hands;
      if (max(one, other) < shape.vectors && (i < j || !one_hand)) {
        *At(output, sample, ColumnOfPair(shape, one, other)) = sums[i][j];
      }
    }
  }
}

// Starts to copy the gradients of the products of two panels, as a square with a zero diagonal.
__device__ __forceinline__ void StageFactors(const float* gradient, const Shape& shape,
                                             int32_t first_source, int32_t first_target,
                                             float* square) {
  for (auto i = static_cast<int32_t>(threadIdx.x); i < shape.panel * shape.panel;
       i += static_cast<int32_t>(blockDim.x)) {
    const int32_t source = first_source + i / shape.panel;
    const int32_t target = first_target + i % shape.panel;
    if (source != target && max(source, target) < shape.vectors) {
      __pipeline_memcpy_async(square + i, gradient + ColumnOfPair(shape, source, target),
                              sizeof(float));
    } else {
      square[i] = 0.0F;
    }
  }
}

// A vector's gradient is the sum of the other vectors, each times the gradient of their product.
// A block for each sample, panel and chunk; a thread for each pack of kPatch consecutive vectors.
template <int N>
__global__ void __launch_bounds__(kMaxBackwardThreads, 2)
    InteractBackwardKernel(InteractionInputs inputs, Shape shape, Matrix output_gradient,
                           InteractionInputs gradients) {
  const auto block = static_cast<int32_t>(blockIdx.x);
  const int32_t chunks = (shape.dim + shape.chunk - 1) / shape.chunk;
  const int64_t sample = block / (shape.panels * chunks);
  const int32_t first_target = block / chunks % shape.panels * shape.panel;
  const int32_t first_column = block % chunks * shape.chunk;
  const int32_t lanes = shape.chunk / N;
  const int32_t patch = static_cast<int32_t>(threadIdx.x) / lanes * kPatch;
  const int32_t pack = static_cast<int32_t>(threadIdx.x) % lanes * N;
  const float* gradient = At(output_gradient, sample, 0);
  float* factors = SharedFloats();
  float* sources = factors + shape.panel * shape.panel;

  Floats<N> sums[kPatch] = {};
  for (int32_t first_source = 0; first_source < shape.vectors; first_source += shape.panel) {
    StagePanel<N>(inputs, shape, sample, first_source, first_column, sources, shape.chunk);
    StageFactors(gradient, shape, first_source, first_target, factors);
    AwaitStaging();
#pragma unroll 4
    for (int32_t source = 0; source < shape.panel; ++source) {
      const Floats<N> values = Load<N>(sources + source * shape.chunk + pack);
      const Floats<kPatch> weights = Load<kPatch>(factors + source * shape.panel + patch);
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        Accumulate(sums[i], values, weights[i]);
      }
    }
    __syncthreads();
  }

  const int32_t column = first_column + pack;
  if (column >= shape.dim) return;
  if (first_target + patch == 0) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      sums[0][i] += gradient[column + i];
    }
  }
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    const int32_t vector = first_target + patch + i;
    if (vector < shape.vectors) Store(VectorOf(gradients, sample, vector) + column, sums[i]);
  }
}

}  // namespace

void GpuKernels::Interact(const InteractionInputs& inputs, Matrix output,
                          StreamHandle stream) const {
  if (inputs.dense.columns == 0) return;
  Shape shape = ShapeOf(inputs);
  shape.chunk = std::max(LanesFor(shape.dim, kMaxForwardChunk), kPackFloats);
  const bool one_panel = shape.panels == 1;
  const int64_t warps = CeilDiv(PatchCount(shape.panel / kPatch, one_panel), kWarpSize);
  const size_t panel_floats = static_cast<size_t>(shape.panel) * ForwardStride(shape);
  const bool packed = Packable(inputs.dense, inputs.embeddings);
  Launch("Interact", packed ? InteractKernel<kPackFloats> : InteractKernel<1>,
         {.blocks = inputs.dense.rows * shape.panels * shape.panels,
          .threads = static_cast<int>(warps) * kWarpSize,
          .shared_floats = one_panel ? panel_floats : 2 * panel_floats},
         stream, inputs, shape, output);
}

void GpuKernels::InteractBackward(const InteractionInputs& inputs, Matrix output_gradient,
                                  const InteractionInputs& gradients, StreamHandle stream) const {
  if (inputs.dense.columns == 0) return;
  const bool packed =
      Packable(inputs.dense, inputs.embeddings, gradients.dense, gradients.embeddings);
  const int pack = packed ? kPackFloats : 1;
  Shape shape = ShapeOf(inputs);
  const int lanes = LanesFor(shape.dim / pack);
  shape.chunk = lanes * pack;
  // At most 64 x (64 + 128) floats: the 48 KiB that a block gets without asking for more.
  Launch("InteractBackward",
         packed ? InteractBackwardKernel<kPackFloats> : InteractBackwardKernel<1>,
         {.blocks = inputs.dense.rows * shape.panels * CeilDiv(shape.dim, shape.chunk),
          .threads = shape.panel / kPatch * lanes,
          .shared_floats = static_cast<size_t>(shape.panel) * (shape.panel + shape.chunk)},
         stream, inputs, shape, output_gradient, gradients);
}

}  // namespace tessera::gpu
