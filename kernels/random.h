#pragma once

// Counter-based random numbers. A value depends on its key and its place in the whole table, so it
// is the same under every sharding and on every device.

#include <cstdint>
#include <string_view>

#include "kernels/host_device.h"

namespace tessera {

// Derives an independent key from `key` and `counter`.
TESSERA_HOST_DEVICE uint64_t DeriveKey(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

// The key of the tensor `name` in a job with this seed.
inline uint64_t KeyOf(uint64_t seed, std::string_view name) {
  uint64_t key = DeriveKey(seed, name.size());
  for (const char letter : name) {
    key = DeriveKey(key, static_cast<unsigned char>(letter));
  }
  return key;
}

TESSERA_HOST_DEVICE uint32_t Mix32(uint32_t bits) {
  bits = (bits ^ (bits >> 16)) * 0x7FEB352DU;
  bits = (bits ^ (bits >> 15)) * 0x846CA68BU;
  return bits ^ (bits >> 16);
}

// The bits of one column in a row with the key `DeriveKey(tensor_key, row)`. The arithmetic is
// 32 bits wide so that a loop over columns vectorizes.
TESSERA_HOST_DEVICE uint32_t RandomBits(uint64_t row_key, uint32_t column) {
  const uint32_t low = Mix32(static_cast<uint32_t>(row_key) + column * 0x9E3779B9U);
  return Mix32(low ^ static_cast<uint32_t>(row_key >> 32));
}

// Uniform in [-bound, bound). It rounds once, so every device gives the same bits.
TESSERA_HOST_DEVICE float UniformFromBits(uint32_t bits, float bound) {
  return static_cast<float>(static_cast<int32_t>(bits) >> 8) * (bound * 0x1p-23F);
}

}  // namespace tessera
