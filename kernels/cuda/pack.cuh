#pragma once

// Neighbouring elements that one instruction moves. Kernels are templates over a pack's size N,
// and fall back on N = 1 where a width or an address does not allow more.

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/arithmetic.h"
#include "kernels/dtype.h"
#include "kernels/operands.h"
#include "kernels/optimizer.h"

namespace tessera::gpu {

inline constexpr int kPackBytes = 16;
inline constexpr int kPackFloats = kPackBytes / sizeof(float);

template <typename T, int N>
struct alignas(sizeof(T) * N < kPackBytes ? sizeof(T) * N : kPackBytes) Pack {
  __device__ __forceinline__ T& operator[](int i) { return values[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return values[i]; }

  T values[N];
};

template <int N>
using Floats = Pack<float, N>;

// Whether every one of the arguments allows packs of kPackFloats.
inline bool Packable(int64_t elements) {
  return elements % kPackFloats == 0;
}

inline bool Packable(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % kPackBytes == 0;
}

inline bool Packable(const Matrix& matrix) {
  return Packable(matrix.data) && Packable(matrix.columns) && Packable(matrix.stride);
}

template <typename First, typename Second, typename... Rest>
bool Packable(const First& first, const Second& second, const Rest&... rest) {
  return Packable(first) && Packable(second, rest...);
}

template <int N, typename T>
__device__ __forceinline__ Pack<T, N> Load(const T* source) {
  return *reinterpret_cast<const Pack<T, N>*>(source);
}

template <int N, typename T>
__device__ __forceinline__ void Store(T* target, const Pack<T, N>& pack) {
  *reinterpret_cast<Pack<T, N>*>(target) = pack;
}

__device__ __forceinline__ float* At(const Matrix& matrix, int64_t row, int64_t column) {
  return matrix.data + row * matrix.stride + column;
}

template <typename T>
__device__ __forceinline__ float Widen(T value) {
  return ToFloat(value);
}

// One instruction gives the value for which ToFloat takes ten, and those would limit a lookup.
__device__ __forceinline__ float Widen(Fp16 value) {
  return __half2float(__ushort_as_half(value.bits));
}

template <int N, typename T>
__device__ __forceinline__ void Accumulate(Floats<N>& sum, const Pack<T, N>& values,
                                           float weight = 1.0F) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sum[i] = AddWeighted(sum[i], Widen(values[i]), weight);
  }
}

// The optimizer's state of a pack of weights, for tables and dense layers alike.
template <int N>
class PackState {
 public:
  // Loads from the arrays that the optimizer keeps for each element, and ignores the others.
  __device__ __forceinline__ void LoadFrom(const float* first, const float* second, int64_t offset,
                                           OptimizerKind kind) {
    if (HasFirst(kind)) first_ = Load<N>(first + offset);
    if (kind == OptimizerKind::kAdam) second_ = Load<N>(second + offset);
  }

  __device__ __forceinline__ void StoreTo(float* first, float* second, int64_t offset,
                                          OptimizerKind kind) const {
    if (HasFirst(kind)) Store(first + offset, first_);
    if (kind == OptimizerKind::kAdam) Store(second + offset, second_);
  }

  // `rate` is that of SGD, or the row's under row-wise Adagrad.
  __device__ __forceinline__ void Update(Floats<N>& weights, const Floats<N>& gradients, float rate,
                                         const OptimizerStep& step) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (step.kind == OptimizerKind::kAdam) {
        weights[i] = AdamUpdate(weights[i], gradients[i], first_[i], second_[i], step);
      } else if (step.kind == OptimizerKind::kAdagrad) {
        weights[i] = AdagradUpdate(weights[i], gradients[i], first_[i], step);
      } else {
        weights[i] = SgdUpdate(weights[i], gradients[i], rate);
      }
    }
  }

 private:
  static __device__ __forceinline__ bool HasFirst(OptimizerKind kind) {
    return kind == OptimizerKind::kAdagrad || kind == OptimizerKind::kAdam;
  }

  Floats<N> first_ = {};
  Floats<N> second_ = {};
};

}  // namespace tessera::gpu
