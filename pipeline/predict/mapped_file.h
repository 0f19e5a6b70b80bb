#pragma once

#include <cstddef>
#include <filesystem>

namespace tessera {

// A file as memory, for reading at random. The kernel fetches the pages that are touched and drops
// them at need, so it may be far larger than the memory. It must not be cut short meanwhile.
class MappedFile {
 public:
  // Throws std::system_error, naming the path.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  const std::byte* data() const { return static_cast<const std::byte*>(data_); }
  size_t size() const { return size_; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace tessera
