#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>

namespace tessera {

// Checks a call in a destructor, which cannot throw, and often runs because of an earlier error.
inline void WarnIfFailed(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error in %s: %s\n", what, cudaGetErrorString(status));
}

}  // namespace tessera
