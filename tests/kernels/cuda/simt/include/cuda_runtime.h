#pragma once

// Stands in for the part of CUDA that the kernels use, on top of simt.h. The files beside it do the
// same for the headers of their names. Every call has finished when it returns.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <tuple>
#include <utility>

#include "tests/kernels/cuda/simt/simt.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// Only for the `extern` array; a kernel's own shared arrays are not supported.
#define __shared__

inline constexpr const auto& threadIdx = tessera::simt::position.thread;
inline constexpr const auto& blockIdx = tessera::simt::position.block;
inline constexpr const auto& blockDim = tessera::simt::position.threads;

struct alignas(16) float4 {
  float x, y, z, w;
};

// Stricter than CUDA's, which also take mixed types.
using std::max;
using std::min;

inline int __popc(unsigned bits) {
  return std::popcount(bits);
}

inline int __ffs(int bits) {
  return bits == 0 ? 0 : std::countr_zero(static_cast<unsigned>(bits)) + 1;
}

// Threads only switch where they wait. There is no float version, as its sums would vary.
inline unsigned atomicAdd(unsigned* target, unsigned value) {
  return (*target += value) - value;
}

inline unsigned atomicOr(unsigned* target, unsigned bits) {
  return std::exchange(*target, *target | bits);
}

inline void __syncthreads(std::source_location where = std::source_location::current()) {
  tessera::simt::SyncBlock(where);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return tessera::simt::Ballot(mask, vote != 0);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  const unsigned first = threadIdx.x % 32 / width * width;
  return std::bit_cast<T>(
      tessera::simt::Shuffle(mask, std::bit_cast<uint32_t>(value), first + source % width));
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const unsigned lane = threadIdx.x % 32;
  const bool in_later_group = (lane ^ flip) / width > lane / width;
  return __shfl_sync(mask, value, in_later_group ? lane : lane ^ flip);
}

using cudaStream_t = struct CUstream_st*;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorLaunchFailure
};

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace tessera::simt {
inline thread_local std::string launch_failure;
}

inline const char* cudaGetErrorName(cudaError_t) {
  return "emulated";
}

inline const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorLaunchFailure ? tessera::simt::launch_failure.c_str() : "invalid value";
}

inline cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t) {
  std::memset(target, value, bytes);
  return cudaSuccess;
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  const std::tuple<Parameters...> parameters(arguments...);
  static_assert(sizeof(parameters) <= 4096);
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  tessera::simt::launch_failure =
      tessera::simt::Run({config->gridDim.x, config->blockDim.x, config->dynamicSmemBytes},
                         [&] { std::apply(kernel, parameters); });
  return tessera::simt::launch_failure.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}
