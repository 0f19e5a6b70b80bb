#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "serializer/file_system.h"
#include "serializer/lru_cache.h"
#include "serializer/page_buffer.h"

namespace tessera {

struct PartFile {
  std::filesystem::path checkpoint;
  std::string name;
  int64_t bytes = 0;
  int64_t header_bytes = 0;
  int64_t block_bytes = 0;
  std::vector<uint64_t> checksums;
};

// The parts of a chain, as blocks that have passed their checksums. It keeps few files open and few
// blocks in memory. Thread-safe. Throws DamagedCheckpoint and std::system_error.
class CheckpointBlocks {
 public:
  // Gets whole blocks, and their offset in the file.
  using Consumer = std::function<void(int64_t offset, std::span<const std::byte> bytes)>;

  CheckpointBlocks(std::vector<PartFile> parts, FileSystem& files);

  const std::vector<PartFile>& parts() const { return parts_; }

  // Reads the blocks with these rising numbers, in order and ahead of the consumer.
  void Scan(int32_t part, std::span<const int64_t> blocks, const Consumer& consume);

  // Fills `bytes` from the blocks that hold them.
  void Copy(int32_t part, int64_t offset, std::span<std::byte> bytes);

 private:
  // Blocks that are read in one call.
  struct Run {
    int64_t first = 0;
    int64_t count = 1;
    // The blocks at the two ends of a scan are likely to be in the next scan too.
    bool is_cached = false;
  };

  static std::vector<Run> RunsOf(std::span<const int64_t> blocks, int64_t block_bytes);

  std::shared_ptr<const PageBuffer> Load(int32_t part, const Run& run);
  std::shared_ptr<const RandomAccessFile> Open(int32_t part);
  void ReadAndCheck(int32_t part, const Run& run, const PageBuffer& buffer);
  void CheckHeaderOnce(int32_t part);
  std::shared_ptr<const PageBuffer> BorrowBuffer();

  FileSystem& files_;
  const std::vector<PartFile> parts_;
  LruCache<int32_t, RandomAccessFile> open_files_;
  LruCache<std::pair<int32_t, int64_t>, PageBuffer> cached_blocks_;

  std::mutex mutex_;
  std::vector<bool> is_header_checked_;
  // Fresh memory costs a page fault for each page, which is slower than a good disk.
  std::vector<std::unique_ptr<const PageBuffer>> spare_buffers_;
};

}  // namespace tessera
