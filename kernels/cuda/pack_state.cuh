#pragma once

// The optimizers' step on a pack of weights, for tables and dense layers alike.

#include "kernels/cuda/pack.cuh"
#include "kernels/optimizer.h"

namespace tessera::gpu {

template <int N>
__device__ __forceinline__ Floats<N> Adjusted(Floats<N> gradients, const Floats<N>& weights,
                                              const OptimizerStep& step) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    gradients[i] = AdjustedGradient(gradients[i], weights[i], step);
  }
  return gradients;
}

// The state that an optimizer keeps for each element. What it keeps for a row is the caller's.
template <int N>
class PackState {
 public:
  __device__ __forceinline__ void LoadFrom(const float* first, const float* second, int64_t offset,
                                           OptimizerKind kind) {
    if (HasFirst(kind)) first_ = Load<N>(first + offset);
    if (HasSecond(kind)) second_ = Load<N>(second + offset);
  }

  __device__ __forceinline__ void StoreTo(float* first, float* second, int64_t offset,
                                          OptimizerKind kind) const {
    if (HasFirst(kind)) Store(first + offset, first_);
    if (HasSecond(kind)) Store(second + offset, second_);
  }

  // Under any optimizer but LAMB. `rate` is that of SGD, or the row's where there is row-wise
  // state.
  __device__ __forceinline__ void Update(Floats<N>& weights, const Floats<N>& gradients, float rate,
                                         const OptimizerStep& step) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float weight = DecayedWeight(weights[i], step);
      if (step.kind == OptimizerKind::kAdam) {
        weights[i] = AdamUpdate(weight, gradients[i], first_[i], second_[i], step);
      } else if (step.kind == OptimizerKind::kAdagrad) {
        weights[i] = AdagradUpdate(weight, gradients[i], first_[i], step);
      } else if (step.kind == OptimizerKind::kPartialRowwiseAdam) {
        AdvanceMean(gradients[i], first_[i], step);
        weights[i] = SgdUpdate(weight, first_[i], rate);
      } else {
        weights[i] = SgdUpdate(weight, gradients[i], rate);
      }
    }
  }

  // These two are for LAMB.
  __device__ __forceinline__ void AdvanceMoments(const Floats<N>& gradients,
                                                 const OptimizerStep& step) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      AdvanceMean(gradients[i], first_[i], step);
      if (HasSecond(step.kind)) AdvanceMeanSquare(gradients[i], second_[i], step);
    }
  }

  __device__ __forceinline__ Floats<N> Direction(const Floats<N>& weights, float row_factor,
                                                 const OptimizerStep& step) const {
    Floats<N> direction;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float factor = HasSecond(step.kind) ? MeanFactor(second_[i], step) : row_factor;
      direction[i] = LambDirection(weights[i], first_[i], factor, step);
    }
    return direction;
  }

 private:
  static __device__ __forceinline__ bool HasFirst(OptimizerKind kind) {
    return kind == OptimizerKind::kAdagrad || HasMoments(kind);
  }

  static __device__ __forceinline__ bool HasSecond(OptimizerKind kind) {
    return HasMoments(kind) && !HasRowwiseState(kind);
  }

  Floats<N> first_ = {};
  Floats<N> second_ = {};
};

}  // namespace tessera::gpu
