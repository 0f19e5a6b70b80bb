#include "tests/kernels/device_batch.h"

#include <utility>

namespace tessera {
namespace {

// Copies `values` to the device, `shift` elements past an aligned address.
template <typename T>
const T* Upload(const std::vector<T>& values, int64_t shift, std::vector<DeviceArray<T>>& owner) {
  if (values.empty()) return nullptr;
  DeviceArray<T>& array = owner.emplace_back(shift + std::ssize(values));
  array.Write(shift, values.data(), std::ssize(values));
  return array.data() + shift;
}

}  // namespace

DeviceBatch::DeviceBatch(std::vector<TileView> tiles,
                         const std::vector<reference::Bags>& segments) {
  int64_t rows = 0;
  for (TileView& tile : tiles) {
    tile.rows_before = rows;
    rows += tile.rows;
  }
  tiles_ = MirroredArray(std::move(tiles));

  std::vector<Segment> views;
  int64_t bag_count = 0;
  int64_t id_count = 0;
  for (const reference::Bags& bags : segments) {
    const int64_t shift = std::ssize(views) % 4;
    views.push_back({.offsets = Upload(bags.offsets, shift, integers_),
                     .ids = Upload(bags.ids, shift, integers_),
                     .weights = Upload(bags.weights, shift, floats_),
                     .bags = bags.size(),
                     .id_count = std::ssize(bags.ids),
                     .bags_before = bag_count,
                     .ids_before = id_count,
                     .pooled_offset = bags.place.offset,
                     .pooled_stride = bags.place.stride,
                     .tile = bags.tile,
                     .processor = bags.processor,
                     .processor_inputs = Upload(bags.processor_inputs, shift, floats_)});
    bag_count += bags.size();
    id_count += std::ssize(bags.ids);
  }
  segments_ = MirroredArray(std::move(views));
}

}  // namespace tessera
