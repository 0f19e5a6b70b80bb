#pragma once

// The optimizer's step on one row of a table, by a group of threads in one warp.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/pack_state.cuh"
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

template <int N>
__device__ __forceinline__ Floats<N> LoadWeights(const TileView& tile, int64_t offset) {
  PackWeights<N> weights;
  weights.LoadFrom(tile, offset);
  return weights.Widened(tile.dtype);
}

// A row's one value of squared gradients, which the group's leader keeps.
template <OptimizerKind kKind>
class RowSquares {
 public:
  __device__ __forceinline__ RowSquares(const TileView& tile, int64_t row, const RowGroup& group)
      : value_(HasRowwiseState(kKind) && group.lane == 0 ? Array(tile)[row] : 0.0F) {}

  // Each lane gives its part of the squares, and gets row-wise Adagrad's rate or the MeanFactor.
  __device__ __forceinline__ float Advance(float lane_squares, const TileView& tile, int64_t row,
                                           const RowGroup& group, const OptimizerStep& step) {
    const float squares = group.Sum(lane_squares);
    const float factor = HasMoments(kKind) ? RowwiseMeanFactor(squares, tile.width, value_, step)
                                           : RowwiseAdagradRate(squares, tile.width, value_, step);
    if (group.lane == 0) Array(tile)[row] = value_;
    return group.FromLeader(factor);
  }

 private:
  static __device__ __forceinline__ float* Array(const TileView& tile) {
    return HasMoments(kKind) ? tile.second_state : tile.first_state;
  }

  float value_;
};

// LAMB's last pass over a row whose moments have been advanced. Each lane gives its part of the
// two sums of squares, and reads back only what it has written itself.
template <int N>
__device__ __forceinline__ void MoveLambRow(const TileView& tile, int64_t row,
                                            const RowGroup& group, float row_factor,
                                            float weight_squares, float direction_squares,
                                            const OptimizerStep& step) {
  weight_squares = group.Sum(weight_squares);
  const float rate = LambRate(weight_squares, group.Sum(direction_squares), step);
  for (int32_t column = group.lane * N; column < tile.width; column += group.size * N) {
    const int64_t offset = row * tile.width + column;
    PackState<N> state;
    state.LoadFrom(tile.first_state, tile.second_state, offset, step.kind);
    Floats<N> values = LoadWeights<N>(tile, offset);
    Accumulate(values, state.Direction(values, row_factor, step), -rate);
    StoreWeights(tile, row, column, values, step.step);
  }
}

// `gradient_at(column)` gives a pack of the row's gradient. Row-wise state needs all of them before
// any can be applied, so in a row of more packs than lanes the later ones are asked for twice.
template <int N, OptimizerKind kKind, typename Gradient>
__device__ __forceinline__ void UpdateRow(const TileView& tile, int64_t row, const RowGroup& group,
                                          OptimizerStep step, const Gradient& gradient_at) {
  step.kind = kKind;  // As a constant, it frees the registers of the other optimizers.
  const int32_t width = tile.width;
  const int32_t span = group.size * N;
  RowSquares<kKind> row_squares(tile, row, group);
  float row_factor = 1.0F;
  float weight_squares = 0.0F;
  float direction_squares = 0.0F;

  for (int32_t first = 0; first < width; first += span) {
    const int32_t column = first + group.lane * N;
    const int64_t offset = row * width + column;
    PackState<N> state;
    Floats<N> values = {};
    Floats<N> gradient = {};
    if (column < width) {
      PackWeights<N> weights;
      weights.LoadFrom(tile, offset);
      state.LoadFrom(tile.first_state, tile.second_state, offset, kKind);
      gradient = gradient_at(column);
      values = weights.Widened(tile.dtype);
      gradient = Adjusted(gradient, values, step);
    }
    if (HasRowwiseState(kKind) && first == 0) {
      float squares = AddSquares(0.0F, gradient);
      for (int32_t later = column + span; later < width; later += span) {
        const Floats<N> raw = gradient_at(later);
        const Floats<N> weights =
            step.l2 == 0.0F ? Floats<N>{} : LoadWeights<N>(tile, row * width + later);
        squares = AddSquares(squares, Adjusted(raw, weights, step));
      }
      row_factor = row_squares.Advance(squares, tile, row, group, step);
    }
    if (column >= width) continue;
    if constexpr (IsLamb(kKind)) {
      state.AdvanceMoments(gradient, step);
      weight_squares = AddSquares(weight_squares, values);
      direction_squares = AddSquares(direction_squares, state.Direction(values, row_factor, step));
    } else {
      const bool is_rate = kKind == OptimizerKind::kRowwiseAdagrad;
      state.Update(values, gradient, is_rate ? row_factor : step.lr * row_factor, step);
      StoreWeights(tile, row, column, values, step.step);
    }
    state.StoreTo(tile.first_state, tile.second_state, offset, kKind);
  }
  if (IsLamb(kKind)) {
    MoveLambRow<N>(tile, row, group, row_factor, weight_squares, direction_squares, step);
  }
}

}  // namespace tessera::gpu
