#pragma once

// CUB's radix sort, kept in a file of its own because it is slow to compile.

#include <cstddef>
#include <cstdint>

namespace tessera::gpu {

// A stable sort of `count` keys by their bits from `first_bit` up to, not including, `end_bit`.
struct RadixSort {
  int32_t count = 0;
  int first_bit = 0;
  int end_bit = 0;

  size_t ScratchBytes() const;

  // Overwrites both arrays, and returns the one in which the result will be.
  const uint64_t* Enqueue(uint64_t* keys, uint64_t* spare_keys, void* scratch, void* stream) const;
};

}  // namespace tessera::gpu
