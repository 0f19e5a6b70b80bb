// The CPU's kernels, in every instruction set that this machine has, on one and on three threads.

#include <omp.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/targets.h"
#include "tests/kernels/backend.h"

#include "hwy/targets.h"

namespace tessera::backend {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kAlignment = 16;

size_t RoundUp(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

char* Map(size_t bytes) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<char*>(memory);
}

}  // namespace

std::string SkipReason() {
  return {};
}

std::vector<Variant> Variants() {
  // Asked once, because an active variant hides the other targets.
  static const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
  std::vector<Variant> variants;
  for (const int64_t target : kTargets) {
    for (const int threads : {1, 3}) {
      const std::string family = hwy::TargetName(target);
      const auto activate = [=] {
        hwy::SetSupportedTargetsForTest(target);
        omp_set_num_threads(threads);
      };
      variants.push_back({.name = family + " x " + std::to_string(threads),
                          .kernels = &CpuKernels(),
                          .activate = activate,
                          .family = family});
    }
  }
  return variants;
}

bool IsSlow() {
  return false;
}

// The memory ends at a page that cannot be read, so that an overrun crashes.
void* Allocate(size_t bytes) {
  const size_t usable = RoundUp(bytes, kPage);
  char* memory = Map(usable + kPage);
  if (memory == nullptr || mprotect(memory + usable, kPage, PROT_NONE) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "Cannot allocate " + std::to_string(bytes) + " bytes");
  }
  madvise(memory, usable, MADV_HUGEPAGE);
  return memory + usable - RoundUp(bytes, kAlignment);
}

void Free(void* memory, size_t bytes) {
  const size_t usable = RoundUp(bytes, kPage);
  munmap(static_cast<char*>(memory) + RoundUp(bytes, kAlignment) - usable, usable + kPage);
}

void* AllocateHuge(size_t bytes) {
  return Map(bytes);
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
  const size_t parts = omp_get_max_threads();
#pragma omp parallel for
  for (size_t part = 0; part < parts; ++part) {
    const size_t begin = bytes * part / parts;
    const size_t end = bytes * (part + 1) / parts;
    std::memcpy(static_cast<char*>(target) + begin, static_cast<const char*>(source) + begin,
                end - begin);
  }
}

void Synchronize(StreamHandle /*stream*/) {}

}  // namespace tessera::backend
