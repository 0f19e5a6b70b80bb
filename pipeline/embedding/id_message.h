#pragma once

// The id exchange's format. A message from one rank to another is its slots' bags, back to back.
// Each slot has offsets, then ids as rows of the tile, then weights if it is weighted. Kernels read
// them where they arrive, so nothing is permuted or summed up after the exchange.
// A slot of sequences has only its distinct ids.

#include <cstddef>
#include <cstdint>

#include "pipeline/device/buffer.h"
#include "pipeline/embedding/route.h"

namespace tessera {

struct SlotBags {
  int64_t* offsets = nullptr;
  int64_t* ids = nullptr;
  float* weights = nullptr;
};

inline int64_t SlotBytes(const Slot& slot, int64_t bags, int64_t id_count) {
  if (slot.is_sequence()) return id_count * 8;
  const int64_t weight_bytes = slot.is_weighted ? RoundUp(id_count * 4, 8) : 0;
  return (bags + 1 + id_count) * 8 + weight_bytes;
}

inline SlotBags SlotBagsAt(std::byte* start, const Slot& slot, int64_t bags, int64_t id_count) {
  if (slot.is_sequence()) return {.ids = reinterpret_cast<int64_t*>(start)};
  auto* offsets = reinterpret_cast<int64_t*>(start);
  int64_t* ids = offsets + bags + 1;
  return {offsets, ids, slot.is_weighted ? reinterpret_cast<float*>(ids + id_count) : nullptr};
}

}  // namespace tessera
