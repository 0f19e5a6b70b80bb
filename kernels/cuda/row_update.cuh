#pragma once

// The optimizer's step on one row of a table, by a group of threads in one warp.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/random.h"

namespace tessera::gpu {

// The threads that share a row: a power of two of them, within one warp. Lane i owns the packs
// i, i + size, and so on. All of them must call Sum and FromLeader together.
struct RowGroup {
  static __device__ __forceinline__ RowGroup Of(int64_t thread, int lanes) {
    return {thread >> __popc(lanes - 1), static_cast<int>(threadIdx.x) & (lanes - 1), lanes};
  }

  __device__ __forceinline__ uint32_t Mask() const {
    return kWholeWarp >> (kWarpSize - size) << (threadIdx.x % kWarpSize - lane);
  }

  __device__ __forceinline__ float Sum(float value) const {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(Mask(), value, distance, size);
    }
    return value;
  }

  __device__ __forceinline__ float FromLeader(float value) const {
    return __shfl_sync(Mask(), value, 0, size);
  }

  int64_t index;  // Among the groups of the task.
  int lane;
  int size;
};

// A pack of a table's weights. Half weights stay as they were loaded until they are needed, so that
// the thread does not wait for them before it asks for the gradients.
template <int N>
class PackWeights {
 public:
  __device__ __forceinline__ void LoadFrom(const TileView& tile, int64_t offset) {
    if (tile.dtype == Dtype::kFp32) {
      full_ = Load<N>(static_cast<const float*>(tile.weights) + offset);
    } else {
      half_ = Load<N>(static_cast<const uint16_t*>(tile.weights) + offset);
    }
  }

  __device__ __forceinline__ Floats<N> Widened(Dtype dtype) const {
    if (dtype == Dtype::kFp32) return full_;
    Floats<N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = dtype == Dtype::kFp16 ? Widen(Fp16{half_[i]}) : Widen(Bf16{half_[i]});
    }
    return values;
  }

 private:
  Floats<N> full_ = {};
  Pack<uint16_t, N> half_ = {};
};

template <typename T, int N>
__device__ __forceinline__ void StoreRounded(const TileView& tile, int64_t row, int32_t column,
                                             const Floats<N>& values, int64_t step) {
  const uint64_t row_key = DeriveKey(DeriveKey(~tile.table_key, step), tile.first_row + row);
  Pack<T, N> rounded;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    rounded[i] = RoundStochastic<T>(values[i], RandomBits(row_key, tile.first_column + column + i));
  }
  Store(static_cast<T*>(tile.weights) + row * tile.width + column, rounded);
}

template <int N>
__device__ __forceinline__ void StoreWeights(const TileView& tile, int64_t row, int32_t column,
                                             const Floats<N>& values, int64_t step) {
  if (tile.dtype == Dtype::kFp32) {
    StoreRounded<float>(tile, row, column, values, step);
  } else if (tile.dtype == Dtype::kFp16) {
    StoreRounded<Fp16>(tile, row, column, values, step);
  } else {
    StoreRounded<Bf16>(tile, row, column, values, step);
  }
}

template <int N>
__device__ __forceinline__ float AddSquares(float sum, const Floats<N>& values) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sum += values[i] * values[i];
  }
  return sum;
}

// `gradient_at(column)` gives a pack of the row's gradient. Row-wise Adagrad needs all of them
// before it can update any, so in a row of more packs than lanes it asks for the later ones twice.
template <int N, OptimizerKind kKind, typename Gradient>
__device__ __forceinline__ void UpdateRow(const TileView& tile, int64_t row, const RowGroup& group,
                                          OptimizerStep step, const Gradient& gradient_at) {
  constexpr bool kRowwise = kKind == OptimizerKind::kRowwiseAdagrad;
  step.kind = kKind;  // As a constant, it frees the registers of the other optimizers.
  const int32_t width = tile.width;
  const int32_t span = group.size * N;
  float rate = step.lr;
  float row_squares = kRowwise && group.lane == 0 ? tile.first_state[row] : 0.0F;

  for (int32_t first = 0; first < width; first += span) {
    const int32_t column = first + group.lane * N;
    const int64_t offset = row * width + column;
    PackWeights<N> weights;
    PackState<N> state;
    Floats<N> gradient = {};
    if (column < width) {
      weights.LoadFrom(tile, offset);
      state.LoadFrom(tile.first_state, tile.second_state, offset, kKind);
      gradient = gradient_at(column);
    }
    if (kRowwise && first == 0) {
      float squares = AddSquares(0.0F, gradient);
      for (int32_t later = column + span; later < width; later += span) {
        squares = AddSquares(squares, gradient_at(later));
      }
      rate = group.FromLeader(RowwiseAdagradRate(group.Sum(squares), width, row_squares, step));
      if (group.lane == 0) tile.first_state[row] = row_squares;
    }
    if (column < width) {
      Floats<N> values = weights.Widened(tile.dtype);
      state.Update(values, gradient, rate, step);
      state.StoreTo(tile.first_state, tile.second_state, offset, kKind);
      StoreWeights(tile, row, column, values, step.step);
    }
  }
}

}  // namespace tessera::gpu
