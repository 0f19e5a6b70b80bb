#include "kernels/cuda/cuda_kernels.h"

#include "kernels/cuda/gpu_kernels.h"

namespace tessera {

const Kernels& CudaKernels() {
  static const gpu::GpuKernels kKernels;
  return kKernels;
}

}  // namespace tessera
