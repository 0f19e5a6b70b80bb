#pragma once

namespace tessera {

class BlockKernels;

// What CpuKernels().blocks() returns.
const BlockKernels& CpuBlockKernels();

}  // namespace tessera
