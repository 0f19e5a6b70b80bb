#include "pipeline/train/checkpoint/snapshot.h"

#include <algorithm>

namespace tessera {
namespace {

// The smallest slab holds the widest row.
constexpr int64_t kSmallestSlab = 1 << 20;
constexpr int64_t kLargestSlab = 256 << 20;
constexpr int64_t kPourBytes = 8 << 20;
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kAlignment = 64;

}  // namespace

bool Snapshot::Reserve(int64_t bytes, const std::stop_token& stop) {
  const size_t slabs_before = slabs_.size();
  try {
    while (capacity_ < bytes && !stop.stop_requested()) {
      AddSlab(std::clamp(RoundUp(bytes - capacity_, kSmallestSlab), kSmallestSlab, kLargestSlab));
    }
    return true;
  } catch (const OutOfMemory&) {
    // A GPU's pinned memory would not come back, and so is better kept for a smaller snapshot.
    while (slabs_.size() > slabs_before && !device_.IsDiscrete()) {
      capacity_ -= slabs_.back().bytes;
      slabs_.pop_back();
    }
    return false;
  }
}

void Snapshot::Take(const std::vector<Extent>& extents, Downloader& downloader, Stream& stream,
                    const std::function<void()>& beat) {
  chunks_.clear();
  size_t next_slab = 0;
  std::span<std::byte> room;
  for (const Extent& extent : extents) {
    for (int64_t offset = 0; offset < extent.bytes();) {
      const std::span<const std::byte> chunk = downloader.Fetch(extent, offset, room, stream);
      if (chunk.empty()) {
        // Gaps between chunks can take a little more than was reserved.
        if (next_slab == slabs_.size()) AddSlab(kSmallestSlab);
        const Slab& slab = slabs_[next_slab++];
        room = {slab.memory.data(), static_cast<size_t>(slab.bytes)};
        continue;
      }
      chunks_.push_back(chunk);
      offset += std::ssize(chunk);
      room = room.subspan(RoundUp(std::ssize(chunk), kAlignment));
      beat();
    }
  }
}

void Snapshot::Pour(const ChunkSink& sink) const {
  for (const std::span<const std::byte> chunk : chunks_) {
    for (int64_t offset = 0; offset < std::ssize(chunk); offset += kPourBytes) {
      sink(chunk.subspan(offset, std::min(kPourBytes, std::ssize(chunk) - offset)));
    }
  }
}

void Snapshot::AddSlab(int64_t bytes) {
  const Slab& slab = slabs_.emplace_back(Buffer(device_, bytes, Memory::kStaging), bytes);
  capacity_ += bytes;
  for (int64_t offset = 0; offset < bytes; offset += kPageBytes) {
    *slab.memory.data(offset) = std::byte{0};
  }
}

}  // namespace tessera
