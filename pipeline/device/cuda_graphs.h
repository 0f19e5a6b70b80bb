#pragma once

#include <cuda_runtime_api.h>

#include <map>

#include "pipeline/device/device.h"

namespace tessera {

// Device::Replay with CUDA graphs. The first call under a key runs as it is, so that cuBLAS and the
// driver load what they need; the second is captured; later ones are one launch.
class CudaGraphs {
 public:
  CudaGraphs() = default;
  CudaGraphs(const CudaGraphs&) = delete;
  ~CudaGraphs();

  void Replay(ReplayKey key, const Stream::Work& work, cudaStream_t stream);

 private:
  std::map<ReplayKey, cudaGraphExec_t> graphs_;  // Null until captured.
};

}  // namespace tessera
