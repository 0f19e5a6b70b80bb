#pragma once

#include <cstdint>
#include <vector>

#include "kernels/operands.h"
#include "tests/kernels/device_array.h"
#include "tests/kernels/reference.h"

namespace tessera {

// Tiles and segments in a backend's memory, with the running sums that a Lookup needs.
class DeviceBatch {
 public:
  DeviceBatch(std::vector<TileView> tiles, const std::vector<reference::Bags>& segments);

  Lookup lookup() const { return {tiles_.view(), segments_.view()}; }

 private:
  std::vector<DeviceArray<int64_t>> integers_;
  std::vector<DeviceArray<float>> floats_;
  MirroredArray<TileView> tiles_;
  MirroredArray<Segment> segments_;
};

}  // namespace tessera
