#pragma once

// What the CPU device takes from LibTorch, whose headers are slow to compile.

#include "pipeline/device/device.h"

namespace tessera {

// Applies to matrix products and kernels that the calling thread starts.
void SetComputeThreads(int threads);

void MultiplyOnCpu(const MatMul& product);

}  // namespace tessera
