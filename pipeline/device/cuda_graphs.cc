#include "pipeline/device/cuda_graphs.h"

#include "kernels/cuda/check.h"
#include "pipeline/device/cuda_cleanup.h"

namespace tessera {
namespace {

cudaGraphExec_t Capture(const Stream::Work& work, cudaStream_t stream) {
  // Thread-local, because the loader's thread may allocate meanwhile.
  CheckCuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a capture");
  cudaGraph_t graph = nullptr;
  try {
    work(stream);
  } catch (...) {
    WarnIfFailed(cudaStreamEndCapture(stream, &graph), "abandoning a capture");
    if (graph != nullptr) WarnIfFailed(cudaGraphDestroy(graph), "destroying a graph");
    throw;
  }
  CheckCuda(cudaStreamEndCapture(stream, &graph), "ending a capture");
  cudaGraphExec_t executable = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&executable, graph, 0);
  WarnIfFailed(cudaGraphDestroy(graph), "destroying a graph");
  CheckCuda(status, "instantiating a graph");
  return executable;
}

}  // namespace

CudaGraphs::~CudaGraphs() {
  for (const auto& [key, graph] : graphs_) {
    if (graph != nullptr) WarnIfFailed(cudaGraphExecDestroy(graph), "destroying a graph");
  }
}

void CudaGraphs::Replay(ReplayKey key, const Stream::Work& work, cudaStream_t stream) {
  const auto [entry, is_first] = graphs_.try_emplace(key, nullptr);
  if (is_first) {
    work(stream);
    return;
  }
  if (entry->second == nullptr) entry->second = Capture(work, stream);
  CheckCuda(cudaGraphLaunch(entry->second, stream), "launching a graph");
}

}  // namespace tessera
