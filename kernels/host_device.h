#pragma once

// Marks arithmetic that is written once, and inlined into both the CPU's and the GPU's kernels.
#ifdef __CUDACC__
#define TESSERA_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TESSERA_HOST_DEVICE inline __attribute__((always_inline))
#endif
