#pragma once

// The open files of LocalFileSystem(). Large transfers go past the page cache where the file system
// allows it: that saves the kernel a copy, and does not push the training data out of memory.

#include <cerrno>
#include <filesystem>
#include <memory>

#include "serializer/file_system.h"

namespace tessera {

// Throws std::system_error: "cannot ACTION PATH: CAUSE".
[[noreturn]] void FailOnPath(const char* action, const std::filesystem::path& path,
                             int error = errno);

// Owns the result of open(2), which is negative after a failure.
class PosixDescriptor {
 public:
  explicit PosixDescriptor(int number) : number_(number) {}
  PosixDescriptor(const PosixDescriptor&) = delete;
  ~PosixDescriptor();

  int get() const { return number_; }

 private:
  int number_;
};

std::unique_ptr<RandomAccessFile> OpenPosixFile(const std::filesystem::path& path,
                                                FileSystem::Links links,
                                                FileSystem::Caching caching);
std::unique_ptr<AppendOnlyFile> CreatePosixFile(const std::filesystem::path& path);

}  // namespace tessera
