#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "pipeline/device/buffer.h"
#include "pipeline/train/checkpoint/part_plan.h"

namespace tessera {

// Takes a part's bytes, which are valid only during the call.
using ChunkSink = std::function<void(std::span<const std::byte>)>;

// Brings extents to the host. Its buffers stay, since a GPU gives no memory back during a job.
class Downloader {
 public:
  explicit Downloader(Device& device);

  // Fills as much of `room` as it can with whole values or rows, from byte `offset` of the extent
  // on, and returns that part. It waits for the stream.
  std::span<const std::byte> Fetch(const Extent& extent, int64_t offset, std::span<std::byte> room,
                                   Stream& stream);

  // Passes all of them to `sink`, a few MiB at a time.
  void Pour(const std::vector<Extent>& extents, Stream& stream, const ChunkSink& sink);

 private:
  void Gather(const Extent& extent, std::span<const int64_t> rows, std::byte* target,
              Stream& stream);

  Device& device_;
  StagedBuffer descriptors_;
  StagedBuffer packed_;
  Buffer chunk_;
};

}  // namespace tessera
