#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tessera {

// Tells whether a file is still the one that was indexed.
struct FileStamp {
  int64_t size = 0;
  int64_t modified_ns = 0;
  uint64_t inode = 0;

  bool operator==(const FileStamp&) const = default;
};

// A regular file, open for reading. Failures throw std::runtime_error with the cause; callers add
// the path.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  int descriptor() const { return descriptor_; }
  FileStamp Stamp() const;
  // Fills all of `bytes`.
  void ReadAt(int64_t offset, std::span<char> bytes) const;
  std::string ReadAt(int64_t offset, int64_t size) const;

 private:
  int descriptor_;
};

// Fills all of `bytes` from an open file.
void ReadFully(int descriptor, int64_t offset, std::span<char> bytes);

// Throws the exception that is being handled, with the path before its message. A system error
// keeps its code, which tells whether trying again may help.
[[noreturn]] void RethrowWithPath(const std::string& path);

}  // namespace tessera
