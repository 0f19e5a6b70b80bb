#pragma once

#include "kernels/kernels.h"

namespace tessera {

// The kernels for the host's processor, in the widest instruction set that it has. A call uses up
// to the calling thread's omp_get_max_threads() threads.
const Kernels& CpuKernels();

}  // namespace tessera
