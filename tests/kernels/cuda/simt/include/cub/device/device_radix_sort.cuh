#pragma once

// CUB's contract without its kernels: a stable sort on a range of bits, which uses all of its
// scratch space and may end in either buffer.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>

namespace cub {

template <typename T>
struct DoubleBuffer {
  DoubleBuffer() = default;
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
  T* Current() { return d_buffers[selector]; }
  T* Alternate() { return d_buffers[selector ^ 1]; }

  T* d_buffers[2] = {};
  int selector = 0;
};

struct DeviceRadixSort {
  template <typename Key>
  static cudaError_t SortKeys(void* scratch, size_t& scratch_bytes, DoubleBuffer<Key>& keys,
                              int count, int first_bit, int end_bit, cudaStream_t = nullptr) {
    constexpr int kKeyBits = 8 * sizeof(Key);
    if (first_bit < 0 || first_bit >= end_bit || end_bit > kKeyBits) return cudaErrorInvalidValue;
    const size_t needed = 1000 + count / 2;
    if (scratch == nullptr) {
      scratch_bytes = needed;
      return cudaSuccess;
    }
    if (scratch_bytes < needed) return cudaErrorInvalidValue;
    std::memset(scratch, 0xFF, needed);

    const auto digits = [&](Key key) {
      return key << (kKeyBits - end_bit) >> (kKeyBits - end_bit + first_bit);
    };
    std::stable_sort(keys.Current(), keys.Current() + count,
                     [&](Key left, Key right) { return digits(left) < digits(right); });
    if ((end_bit - first_bit) % 2 == 1) {
      std::copy_n(keys.Current(), count, keys.Alternate());
      keys.selector ^= 1;
    }
    std::fill_n(keys.Alternate(), count, ~Key{0});
    return cudaSuccess;
  }
};

}  // namespace cub
