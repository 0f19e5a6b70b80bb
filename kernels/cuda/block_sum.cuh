#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace tessera::gpu {

// Gives thread t < `lanes` the sum over the threads t, t + lanes, and so on. `lanes` and the
// block's size are powers of two. The whole block must call it, with N shared floats a thread.
template <int N>
__device__ __forceinline__ Floats<N> SumOverBlock(Floats<N> sum, uint32_t lanes) {
  float* slot = SharedFloats() + threadIdx.x * N;
  for (uint32_t half = blockDim.x / 2; half >= lanes; half /= 2) {
    // Each slot is written once, when its thread drops out, so one barrier a round is enough.
    if (threadIdx.x >= half && threadIdx.x < 2 * half) Store(slot, sum);
    __syncthreads();
    if (threadIdx.x < half) Accumulate(sum, Load<N>(slot + half * N));
  }
  return sum;
}

}  // namespace tessera::gpu
