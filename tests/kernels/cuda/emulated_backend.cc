// The CUDA kernels' sources, compiled for the CPU and run under simt/. No GPU takes part.

#include <sys/mman.h>

#include <cstring>
#include <new>

#include "kernels/cuda/cuda_kernels.h"
#include "tests/kernels/backend.h"

namespace tessera::backend {
namespace {

constexpr std::align_val_t kAlignment{16};

}  // namespace

std::string SkipReason() {
  return {};
}

// The suite runs it twice. Each launch has another order of blocks and threads, so a race shows as
// different bits.
std::vector<Variant> Variants() {
  return {{.name = "CUDA emulated on the CPU", .kernels = &CudaKernels(), .family = "emulated"}};
}

bool IsSlow() {
  return true;
}

// As floats the bytes are NaNs, and as indices they are out of range.
void* Allocate(size_t bytes) {
  return std::memset(operator new(bytes, kAlignment), 0xFF, bytes);
}

void Free(void* memory, size_t bytes) {
  operator delete(memory, bytes, kAlignment);
}

void* AllocateHuge(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

void FreeHuge(void* memory, size_t bytes) {
  munmap(memory, bytes);
}

void CopyIn(void* device, const void* host, size_t bytes) {
  std::memcpy(device, host, bytes);
}

void CopyOut(void* host, const void* device, size_t bytes) {
  std::memcpy(host, device, bytes);
}

void CopyOnDevice(void* target, const void* source, size_t bytes, StreamHandle /*stream*/) {
  std::memcpy(target, source, bytes);
}

void Synchronize(StreamHandle /*stream*/) {}

}  // namespace tessera::backend
