#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stop_token>
#include <vector>

#include "pipeline/train/checkpoint/downloader.h"

namespace tessera {

// A copy of a part's bytes in the host's memory. Fresh pages cost more than the copy itself, so the
// room is made beforehand and kept. One thread uses it at a time.
class Snapshot {
 public:
  explicit Snapshot(Device& device) : device_(device) {}

  // False if the host has no room for so much, and then it holds no more than before.
  bool Reserve(int64_t bytes, const std::stop_token& stop = {});
  void Take(const std::vector<Extent>& extents, Downloader& downloader, Stream& stream,
            const std::function<void()>& beat);
  // As Downloader::Pour.
  void Pour(const ChunkSink& sink) const;

 private:
  struct Slab {
    Buffer memory;
    int64_t bytes = 0;
  };

  void AddSlab(int64_t bytes);

  Device& device_;
  std::vector<Slab> slabs_;
  int64_t capacity_ = 0;
  std::vector<std::span<const std::byte>> chunks_;
};

}  // namespace tessera
