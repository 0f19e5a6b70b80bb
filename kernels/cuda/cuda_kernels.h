#pragma once

#include "kernels/kernels.h"

namespace tessera {

// Kernels for the calling thread's current GPU. A failed call or launch throws.
//
// A CUDA graph can capture any call. It then keeps the call's sizes and its OptimizerStep.
const Kernels& CudaKernels();

}  // namespace tessera
