#pragma once

#include "kernels/kernels.h"

namespace tessera {

// Kernels for the calling thread's current GPU. A failed call or launch throws.
//
// Calls enqueue nothing but kernels and memsets, so that a CUDA graph can capture them. A graph
// keeps what the host passed: addresses, sizes, a lookup's counts of ids, and the OptimizerStep.
const Kernels& CudaKernels();

}  // namespace tessera
