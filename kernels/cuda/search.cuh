#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/operands.h"

namespace tessera::gpu {

// The last index in [first, end) for which `holds` is true. It is true from `first` up to there.
template <typename Predicate>
__device__ __forceinline__ uint32_t LastWhere(uint32_t first, uint32_t end, Predicate holds) {
  while (end - first > 1) {
    const uint32_t middle = first + (end - first) / 2;
    if (holds(middle)) {
      first = middle;
    } else {
      end = middle;
    }
  }
  return first;
}

// The bag that holds the segment's id with this index.
__device__ __forceinline__ uint32_t BagOf(const Segment& segment, int64_t id) {
  return LastWhere(0, static_cast<uint32_t>(segment.bags),
                   [&](uint32_t bag) { return segment.offsets[bag] <= id; });
}

}  // namespace tessera::gpu
