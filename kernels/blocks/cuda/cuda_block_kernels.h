#pragma once

namespace tessera {

class BlockKernels;

// What CudaKernels().blocks() returns.
const BlockKernels& CudaBlockKernels();

}  // namespace tessera
