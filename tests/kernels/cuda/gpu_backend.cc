// The CUDA kernels on the first GPU.

#include <cuda_runtime.h>

#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "kernels/cuda/check.h"
#include "kernels/cuda/cuda_kernels.h"
#include "tests/kernels/backend.h"

namespace tessera::backend {
namespace {

// It does not wait for the default stream, so work that a kernel puts there by mistake races.
cudaStream_t CreateStream() {
  cudaStream_t stream = nullptr;
  CheckCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return stream;
}

bool GpuIsRequired() {
  const char* value = std::getenv("TESSERA_REQUIRE_GPU");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace

std::string SkipReason() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status == cudaSuccess && devices > 0) return {};
  const std::string reason = std::string("there is no usable GPU: ") + cudaGetErrorString(status);
  if (GpuIsRequired()) throw std::runtime_error("TESSERA_REQUIRE_GPU is 1, but " + reason);
  return reason;
}

std::vector<Variant> Variants() {
  static const cudaStream_t kStream = CreateStream();
  cudaDeviceProp properties = {};
  CheckCuda(cudaGetDeviceProperties(&properties, 0), "cudaGetDeviceProperties");
  return {{.name = properties.name, .kernels = &CudaKernels(), .stream = kStream, .family = "gpu"}};
}

bool IsSlow() {
  return false;
}

void* Allocate(size_t bytes) {
  void* memory = nullptr;
  CheckCuda(cudaMalloc(&memory, bytes), "cudaMalloc");
  return memory;
}

void Free(void* memory, size_t /*bytes*/) {
  // After a kernel's failure every call fails, and that failure is already on its way up.
  const cudaError_t status = cudaFree(memory);
  if (std::uncaught_exceptions() == 0) CheckCuda(status, "cudaFree");
}

void* AllocateHuge(size_t bytes) {
  size_t available = 0;
  size_t total = 0;
  CheckCuda(cudaMemGetInfo(&available, &total), "cudaMemGetInfo");
  constexpr size_t kHeadroom = size_t{1} << 30;
  return bytes + kHeadroom <= available ? Allocate(bytes) : nullptr;
}

void FreeHuge(void* memory, size_t bytes) {
  Free(memory, bytes);
}

void CopyIn(void* device, const void* host, size_t bytes) {
  CheckCuda(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice), "cudaMemcpy");
  // From pageable memory, cudaMemcpy may return before the bytes have arrived.
  Synchronize(nullptr);
}

void CopyOut(void* host, const void* device, size_t bytes) {
  CheckCuda(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost), "cudaMemcpy");
}

void CopyOnDevice(void* target, const void* source, size_t bytes, StreamHandle stream) {
  CheckCuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice,
                            static_cast<cudaStream_t>(stream)),
            "cudaMemcpyAsync");
}

void Synchronize(StreamHandle stream) {
  CheckCuda(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "cudaStreamSynchronize");
}

}  // namespace tessera::backend
