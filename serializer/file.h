#pragma once

// Whole files. Failures are std::system_errors that name the path.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "serializer/file_system.h"

namespace tessera {

class ReadOnlyFile {
 public:
  explicit ReadOnlyFile(std::filesystem::path path, FileSystem& files = LocalFileSystem());

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return file_->size(); }

  // Fills all of `bytes`, or throws. Thread-safe.
  void Read(int64_t offset, std::span<std::byte> bytes) const { file_->Read(offset, bytes); }

 private:
  std::filesystem::path path_;
  std::unique_ptr<RandomAccessFile> file_;
};

// Written under a temporary name beside its own, so that readers see the old file or the whole new
// one. Without Commit, nothing is left.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path, FileSystem& files = LocalFileSystem());
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile();

  void Append(std::span<const std::byte> bytes) { file_->Append(bytes); }
  // Makes the contents durable, and then the name.
  void Commit();

 private:
  FileSystem& files_;
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::unique_ptr<AppendOnlyFile> file_;  // Null once it has its name.
};

}  // namespace tessera
