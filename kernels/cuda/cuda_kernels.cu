#include "kernels/cuda/cuda_kernels.h"

#include "kernels/blocks/cuda/cuda_block_kernels.h"
#include "kernels/cuda/gpu_kernels.h"

namespace tessera {

const BlockKernels& gpu::GpuKernels::blocks() const {
  return CudaBlockKernels();
}

const Kernels& CudaKernels() {
  static const gpu::GpuKernels kKernels;
  return kKernels;
}

}  // namespace tessera
