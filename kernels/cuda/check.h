#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "kernels/out_of_memory.h"

namespace tessera {

// Throws std::runtime_error unless `status` is success. `what` names the call or the kernel.
// A kernel's own failure comes to light in some later call, which is then the one that is named.
inline void CheckCuda(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  // The driver allocates too, when it loads a kernel or builds a graph.
  if (status == cudaErrorMemoryAllocation) {
    throw OutOfMemory(std::string("out of GPU memory in ") + what);
  }
  throw std::runtime_error(std::string("CUDA error in ") + what + ": " +
                           cudaGetErrorString(status) + " (" + cudaGetErrorName(status) + ")");
}

}  // namespace tessera
