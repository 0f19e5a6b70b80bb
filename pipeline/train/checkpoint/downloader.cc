#include "pipeline/train/checkpoint/downloader.h"

#include <algorithm>
#include <cstring>

namespace tessera {
namespace {

constexpr int64_t kChunkBytes = 8 << 20;
// Packed rows should still be in the cache when they are copied on.
constexpr int64_t kGatherFloats = 1 << 19;
constexpr int64_t kWidestValue = sizeof(int64_t);

// A half table's values are exact as floats, so nothing is rounded.
template <typename T>
void Narrow(std::span<const float> values, std::byte* target) {
  std::ranges::transform(values, reinterpret_cast<T*>(target), RoundNearest<T>);
}

}  // namespace

Downloader::Downloader(Device& device)
    : device_(device), descriptors_(device), packed_(device), chunk_(device, 0, Memory::kStaging) {}

std::span<const std::byte> Downloader::Fetch(const Extent& extent, int64_t offset,
                                             std::span<std::byte> room, Stream& stream) {
  const int64_t unit = extent.rows.empty() ? kWidestValue : extent.row_bytes();
  const int64_t bytes = std::min(extent.bytes() - offset, std::ssize(room) / unit * unit);
  if (bytes == 0) return {};
  if (extent.is_on_host) {
    std::memcpy(room.data(), &extent.array[offset], bytes);
  } else if (extent.rows.empty()) {
    RunAndWait(device_, stream, [&](StreamHandle handle) {
      device_.Copy(&extent.array[offset], room.data(), bytes, handle);
    });
  } else {
    const std::span<const int64_t> rows = extent.rows.subspan(offset / unit, bytes / unit);
    const int64_t most = std::max<int64_t>(1, kGatherFloats / extent.width);
    for (int64_t first = 0; first < std::ssize(rows); first += most) {
      Gather(extent, rows.subspan(first, std::min(most, std::ssize(rows) - first)),
             &room[first * unit], stream);
    }
  }
  return room.first(bytes);
}

void Downloader::Pour(const std::vector<Extent>& extents, Stream& stream, const ChunkSink& sink) {
  for (const Extent& extent : extents) {
    const bool is_at_hand = extent.is_on_host || (extent.rows.empty() && !device_.IsDiscrete());
    for (int64_t offset = 0; offset < extent.bytes();) {
      std::span<const std::byte> chunk;
      if (is_at_hand) {
        chunk = extent.array.subspan(offset, std::min(kChunkBytes, extent.bytes() - offset));
      } else {
        if (chunk_.data() == nullptr) chunk_.Resize(kChunkBytes);
        chunk = Fetch(extent, offset, {chunk_.data(), kChunkBytes}, stream);
      }
      sink(chunk);
      offset += std::ssize(chunk);
    }
  }
}

// To the kernel, any array is the weights of a tile without optimizer state.
void Downloader::Gather(const Extent& extent, std::span<const int64_t> rows, std::byte* target,
                        Stream& stream) {
  const int64_t count = std::ssize(rows);
  const auto width = static_cast<int32_t>(extent.width);
  BufferLayout layout;
  const int64_t tile_at = layout.Add<TileView>(1);
  const int64_t list_at = layout.Add<RowList>(1);
  const int64_t rows_at = layout.Add<int64_t>(count);
  descriptors_.Resize(layout.bytes());
  *descriptors_.host<TileView>(tile_at) = {.weights = const_cast<std::byte*>(extent.array.data()),
                                           .rows = std::ssize(extent.array) / extent.row_bytes(),
                                           .width = width,
                                           .dtype = extent.dtype};
  *descriptors_.host<RowList>(list_at) = {.rows = descriptors_.device<int64_t>(rows_at),
                                          .count = count};
  std::ranges::copy(rows, descriptors_.host<int64_t>(rows_at));
  packed_.Resize(PackedFloats(count, width, OptimizerKind::kSgd) * sizeof(float));

  RunAndWait(device_, stream, [&](StreamHandle handle) {
    descriptors_.Upload(handle);
    device_.kernels().PackRows(
        {descriptors_.mirrored<TileView>(tile_at, 1), descriptors_.mirrored<RowList>(list_at, 1),
         /*with_state=*/false, packed_.device<float>()},
        handle);
    packed_.Download(handle);
  });
  const std::span<const float> values(packed_.host<float>(), count * width);
  if (extent.dtype == Dtype::kFp32) std::memcpy(target, values.data(), values.size_bytes());
  if (extent.dtype == Dtype::kFp16) Narrow<Fp16>(values, target);
  if (extent.dtype == Dtype::kBf16) Narrow<Bf16>(values, target);
}

}  // namespace tessera
