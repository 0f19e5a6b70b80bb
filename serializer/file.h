#pragma once

// All file access of the serializer. Failures are std::system_errors that name the path.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace tessera {

class ReadOnlyFile {
 public:
  explicit ReadOnlyFile(std::filesystem::path path);
  ReadOnlyFile(const ReadOnlyFile&) = delete;
  ~ReadOnlyFile();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  // Fills all of `bytes`, or throws. Thread-safe.
  void Read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  int64_t size_ = 0;
};

// Written under a temporary name beside its own, so that readers see the old file or the whole new
// one. Without Commit, nothing is left.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile();

  void Append(std::span<const std::byte> bytes);
  // Makes the contents durable, and then the name.
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_;
  size_t unsynced_bytes_ = 0;
};

}  // namespace tessera
