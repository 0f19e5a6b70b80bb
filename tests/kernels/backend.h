#pragma once

// What the conformance suite and the kernel benchmark need from an implementation of the kernels.
// A binary links exactly one definition of these functions. They throw when they fail.

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace tessera::backend {

// One way to run the kernels, such as an instruction set with a number of threads.
struct Variant {
  std::string name;
  const Kernels* kernels = nullptr;
  StreamHandle stream = nullptr;
  // If set, it is called before the variant is used, and holds until another's is called.
  std::function<void()> activate;
  // Variants of one family must give the same bits.
  std::string family;
};

// Why the kernels cannot run on this machine; empty if they can. Nothing else is called unless so.
std::string SkipReason();

// At least one. The first is the one that a job would use, and the benchmark does not activate it.
std::vector<Variant> Variants();

// Whether kernels run far slower than on a processor. The suite then uses fewer and smaller cases.
bool IsSlow();

// Exactly `bytes` (at least 1) of uninitialized device memory, on a 16-byte boundary.
void* Allocate(size_t bytes);
void Free(void* memory, size_t bytes);

// Up to 20 GiB, of which only a few pages will be touched; null if the device has no room.
void* AllocateHuge(size_t bytes);
void FreeHuge(void* memory, size_t bytes);

// These have finished when they return. The caller first synchronizes with any kernel that it ran.
void CopyIn(void* device, const void* host, size_t bytes);
void CopyOut(void* host, const void* device, size_t bytes);

// Enqueues the device's fastest copy within its own memory: the benchmark's ceiling.
void CopyOnDevice(void* target, const void* source, size_t bytes, StreamHandle stream);

// Waits for everything on `stream`, and throws if any of it failed.
void Synchronize(StreamHandle stream);

}  // namespace tessera::backend
