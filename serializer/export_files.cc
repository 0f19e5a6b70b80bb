#include "serializer/export_files.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <vector>

namespace tessera {

bool IsExportFileName(std::string_view name) {
  constexpr size_t kLongestName = 100;
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789._-";
  return !name.empty() && name.size() <= kLongestName && !name.starts_with('.') &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

struct RunningChecksum::State {
  XXH3_state_t hash;
};

RunningChecksum::RunningChecksum() : state_(std::make_unique<State>()) {
  Reset();
}

RunningChecksum::~RunningChecksum() = default;

uint64_t RunningChecksum::Of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

void RunningChecksum::Reset() {
  XXH3_64bits_reset(&state_->hash);
}

void RunningChecksum::Add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(&state_->hash, bytes.data(), bytes.size());
}

uint64_t RunningChecksum::value() const {
  return XXH3_64bits_digest(&state_->hash);
}

std::string ChecksumDigits(uint64_t checksum) {
  return fmt::format("{:016x}", checksum);
}

uint64_t ReadThrough(const ReadOnlyFile& file,
                     const std::function<void(std::span<const std::byte>)>& take,
                     int64_t most_bytes) {
  constexpr int64_t kBlockBytes = 4 << 20;
  const int64_t size = std::min(file.size(), most_bytes);
  RunningChecksum checksum;
  std::vector<std::byte> block;
  for (int64_t offset = 0; offset < size; offset += kBlockBytes) {
    block.resize(std::min(kBlockBytes, size - offset));
    file.Read(offset, block);
    checksum.Add(block);
    take(block);
  }
  return checksum.value();
}

}  // namespace tessera
