#include "pipeline/device/cuda_device.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/check.h"
#include "kernels/cuda/cuda_kernels.h"
#include "pipeline/device/cublas.h"
#include "pipeline/device/cuda_cleanup.h"
#include "pipeline/device/cuda_graphs.h"
#include "pipeline/device/cuda_stream.h"
#include "pipeline/device/probe.h"

namespace tessera {
namespace {

cudaStream_t Native(StreamHandle stream) {
  return static_cast<cudaStream_t>(stream);
}

// Holds every allocation until it is destroyed. Thread-safe.
class CudaMemory {
 public:
  explicit CudaMemory(int index) : index_(index) {}
  CudaMemory(const CudaMemory&) = delete;

  ~CudaMemory() {
    for (const auto& [data, memory] : allocations_) {
      WarnIfFailed(memory == Memory::kDevice ? cudaFree(data) : cudaFreeHost(data), "freeing");
    }
  }

  void BindThread() const { CheckCuda(cudaSetDevice(index_), "choosing the GPU"); }

  void* Allocate(size_t bytes, Memory memory) {
    BindThread();
    void* data = nullptr;
    const cudaError_t status = memory == Memory::kDevice
                                   ? cudaMalloc(&data, bytes)
                                   : cudaHostAlloc(&data, bytes, cudaHostAllocDefault);
    if (status == cudaErrorMemoryAllocation) ThrowOutOfMemory(bytes, memory);
    CheckCuda(status, "allocating memory");
    const std::lock_guard lock(mutex_);
    allocations_.emplace_back(data, memory);
    return data;
  }

 private:
  [[noreturn]] void ThrowOutOfMemory(size_t bytes, Memory memory) const {
    // Clears the error, which the next launch would otherwise report as its own.
    static_cast<void>(cudaGetLastError());
    if (memory == Memory::kStaging) {
      throw Shortage("pinned host memory", bytes,
                     sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE));
    }
    size_t free = 0;
    size_t total = 0;
    CheckCuda(cudaMemGetInfo(&free, &total), "reading the free memory");
    throw Shortage("memory on GPU " + std::to_string(index_), bytes, free);
  }

  int index_;
  std::mutex mutex_;
  std::vector<std::pair<void*, Memory>> allocations_;
};

class CudaDevice : public Device {
 public:
  CudaDevice(int index, Watchdog watchdog)
      : watchdog_(std::move(watchdog)),
        memory_(index),
        cublas_(memory_.Allocate(Cublas::kWorkspaceBytes, Memory::kDevice)) {}

  const Kernels& kernels() const override { return CudaKernels(); }
  bool IsDiscrete() const override { return true; }
  void BindThread() override { memory_.BindThread(); }

  void* Allocate(size_t bytes, Memory memory) override { return memory_.Allocate(bytes, memory); }
  void Free(void* /*data*/, size_t /*bytes*/, Memory /*memory*/) noexcept override {}

  std::unique_ptr<Stream> NewStream(StreamRole role) override { return NewCudaStream(role); }
  std::unique_ptr<Event> NewEvent() override { return NewCudaEvent(watchdog_); }
  std::unique_ptr<StreamClock> NewClock() override { return NewCudaClock(); }

  void Copy(const void* source, void* target, size_t bytes, StreamHandle stream) override {
    if (bytes == 0) return;
    CheckCuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, Native(stream)), "copying");
  }

  void Zero(void* data, size_t bytes, StreamHandle stream) override {
    if (bytes > 0) CheckCuda(cudaMemsetAsync(data, 0, bytes, Native(stream)), "zeroing memory");
  }

  void Multiply(const MatMul& product, StreamHandle stream) override {
    cublas_.Multiply(product, Native(stream));
  }

  void Replay(ReplayKey key, const Stream::Work& work, StreamHandle stream) override {
    graphs_.Replay(key, work, Native(stream));
  }

 private:
  Watchdog watchdog_;
  CudaMemory memory_;
  Cublas cublas_;
  CudaGraphs graphs_;
};

}  // namespace

std::unique_ptr<Device> OpenCudaDevice(int index, Watchdog watchdog) {
  CheckCuda(cudaSetDevice(index), "choosing the GPU");
  return std::make_unique<CudaDevice>(index, std::move(watchdog));
}

int CudaDeviceCount() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

GpuMemory ProbeGpuMemory(int index) {
  size_t free = 0;
  size_t total = 0;
  if (cudaSetDevice(index) != cudaSuccess || cudaMemGetInfo(&free, &total) != cudaSuccess)
    return {};
  return {.total_bytes = static_cast<int64_t>(total), .free_bytes = static_cast<int64_t>(free)};
}

std::string WhyNoCuda() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  return std::string("CUDA finds no GPU (") + cudaGetErrorString(status) +
         "). Check nvidia-smi and CUDA_VISIBLE_DEVICES, install a driver for CUDA 13.0 or later, "
         "or use --device cpu.";
}

}  // namespace tessera
