#include "serializer/checkpoint_blocks.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <future>
#include <numeric>

#include "serializer/manifest_outline.h"

namespace tessera {
namespace {

constexpr int64_t kMaxOpenFiles = 64;
// Few and short enough that what has been checked is still in the cache when it is copied.
constexpr int64_t kRunBytes = int64_t{2} << 20;
constexpr size_t kRunsAhead = 1;
// Less is not worth a thread.
constexpr int64_t kReadAheadFromBytes = int64_t{1} << 20;

// Enough for a binary search through a long list of rows.
int64_t CacheBytesFor(const std::vector<PartFile>& parts) {
  constexpr int64_t kBlocks = 16;
  int64_t bytes = int64_t{4} << 20;
  for (const PartFile& part : parts)
    bytes = std::max(bytes, kBlocks * part.block_bytes);
  return bytes;
}

int64_t BytesOfBlocks(const PartFile& part, int64_t first, int64_t count) {
  return std::min(count * part.block_bytes, part.bytes - first * part.block_bytes);
}

}  // namespace

CheckpointBlocks::CheckpointBlocks(std::vector<PartFile> parts, FileSystem& files)
    : files_(files),
      parts_(std::move(parts)),
      open_files_(kMaxOpenFiles),
      cached_blocks_(CacheBytesFor(parts_)),
      is_header_checked_(parts_.size()) {}

void CheckpointBlocks::Scan(int32_t part, std::span<const int64_t> blocks,
                            const Consumer& consume) {
  if (blocks.empty()) return;
  CheckHeaderOnce(part);
  const PartFile& file = parts_[part];
  const std::vector<Run> runs = RunsOf(blocks, file.block_bytes);
  const bool reads_ahead =
      runs.size() > 1 && std::ssize(blocks) * file.block_bytes >= kReadAheadFromBytes;
  const std::launch policy = reads_ahead ? std::launch::async : std::launch::deferred;
  std::deque<std::future<std::shared_ptr<const PageBuffer>>> loads;
  auto next = runs.begin();
  for (const Run& run : runs) {
    for (; next != runs.end() && loads.size() <= kRunsAhead; ++next) {
      loads.push_back(std::async(policy, &CheckpointBlocks::Load, this, part, *next));
    }
    const std::shared_ptr<const PageBuffer> buffer = loads.front().get();
    loads.pop_front();
    consume(run.first * file.block_bytes,
            buffer->bytes().first(BytesOfBlocks(file, run.first, run.count)));
  }
}

void CheckpointBlocks::Copy(int32_t part, int64_t offset, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  const int64_t block_bytes = parts_[part].block_bytes;
  const int64_t end = offset + std::ssize(bytes);
  std::vector<int64_t> blocks((end - 1) / block_bytes - offset / block_bytes + 1);
  std::iota(blocks.begin(), blocks.end(), offset / block_bytes);
  Scan(part, blocks, [&](int64_t run_offset, std::span<const std::byte> run) {
    const int64_t from = std::max(offset, run_offset);
    const int64_t to = std::min(end, run_offset + std::ssize(run));
    std::memcpy(&bytes[from - offset], &run[from - run_offset], to - from);
  });
}

std::vector<CheckpointBlocks::Run> CheckpointBlocks::RunsOf(std::span<const int64_t> blocks,
                                                            int64_t block_bytes) {
  std::vector<Run> runs;
  for (const int64_t block : blocks) {
    const bool is_at_end = block == blocks.front() || block == blocks.back();
    const bool extends = !is_at_end && !runs.back().is_cached &&
                         runs.back().first + runs.back().count == block &&
                         runs.back().count * block_bytes < kRunBytes;
    if (extends) {
      ++runs.back().count;
    } else {
      runs.push_back({.first = block, .is_cached = is_at_end});
    }
  }
  return runs;
}

std::shared_ptr<const PageBuffer> CheckpointBlocks::Load(int32_t part, const Run& run) {
  if (!run.is_cached) {
    std::shared_ptr<const PageBuffer> buffer = BorrowBuffer();
    ReadAndCheck(part, run, *buffer);
    return buffer;
  }
  const int64_t bytes = BytesOfBlocks(parts_[part], run.first, 1);
  return cached_blocks_.Get({part, run.first}, std::max(bytes, PageBuffer::kPageBytes), [&] {
    auto buffer = std::make_shared<const PageBuffer>(bytes);
    ReadAndCheck(part, run, *buffer);
    return buffer;
  });
}

std::shared_ptr<const RandomAccessFile> CheckpointBlocks::Open(int32_t part) {
  return open_files_.Get(part, 1, [&] {
    const PartFile& file = parts_[part];
    RequireCheckpointFile(file.checkpoint, file.name, file.bytes, files_);
    return files_.Open(file.checkpoint / file.name, FileSystem::Links::kRefuse,
                       FileSystem::Caching::kUncached);
  });
}

void CheckpointBlocks::ReadAndCheck(int32_t part, const Run& run, const PageBuffer& buffer) {
  const PartFile& file = parts_[part];
  const std::span<std::byte> bytes =
      buffer.bytes().first(BytesOfBlocks(file, run.first, run.count));
  ReadCheckpointFile(file.checkpoint, file.name, file.bytes, files_,
                     [&] { Open(part)->Read(run.first * file.block_bytes, bytes); });
  for (int64_t block = run.first; block < run.first + run.count; ++block) {
    const int64_t size = BytesOfBlocks(file, block, 1);
    const std::byte* data = &bytes[(block - run.first) * file.block_bytes];
    if (XXH3_64bits(data, size) == file.checksums[block]) continue;
    const int64_t offset = block * file.block_bytes;
    ThrowDamage(file.checkpoint, file.name + " fails its checksum in bytes " +
                                     std::to_string(offset) + " to " +
                                     std::to_string(offset + size));
  }
}

// The manifest says all that the header does, but other programs rely on the header.
void CheckpointBlocks::CheckHeaderOnce(int32_t part) {
  std::unique_lock lock(mutex_);
  if (is_header_checked_[part]) return;
  lock.unlock();
  const PartFile& file = parts_[part];
  for (int64_t block = 0; block * file.block_bytes < file.header_bytes; ++block) {
    Load(part, {.first = block, .is_cached = true});
  }
  lock.lock();
  is_header_checked_[part] = true;
}

std::shared_ptr<const PageBuffer> CheckpointBlocks::BorrowBuffer() {
  std::unique_lock lock(mutex_);
  if (spare_buffers_.empty()) {
    spare_buffers_.push_back(std::make_unique<PageBuffer>(kMaxChecksumBlockBytes));
  }
  const PageBuffer* borrowed = spare_buffers_.back().release();
  spare_buffers_.pop_back();
  lock.unlock();
  return {borrowed, [this](const PageBuffer* buffer) {
            const std::lock_guard returning(mutex_);
            spare_buffers_.emplace_back(buffer);
          }};
}

}  // namespace tessera
