#include "serializer/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace tessera {
namespace {

// Bounds how long any one call blocks, since other ranks wait for the writer with a deadline.
constexpr size_t kSyncEveryBytes = size_t{1} << 30;

[[noreturn]] void Fail(const char* action, const std::filesystem::path& path, int error = errno) {
  throw std::system_error(error, std::generic_category(),
                          std::string("cannot ") + action + " " + path.string());
}

void SyncFolder(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) Fail("open", folder);
  const int error = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  // Some network file systems cannot sync a folder, and do not need to.
  if (error != 0 && error != EINVAL) Fail("sync", folder, error);
}

}  // namespace

ReadOnlyFile::ReadOnlyFile(std::filesystem::path path)
    : path_(std::move(path)),
      // Without O_NONBLOCK, opening a named pipe would wait for ever.
      descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) Fail("open", path_);
  struct stat status{};
  int error = fstat(descriptor_, &status) == 0 ? 0 : errno;
  if (S_ISDIR(status.st_mode)) error = EISDIR;
  if (error != 0) {
    close(descriptor_);
    Fail("read", path_, error);
  }
  size_ = status.st_size;
}

ReadOnlyFile::~ReadOnlyFile() {
  close(descriptor_);
}

void ReadOnlyFile::Read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) Fail("read", path_, count == 0 ? ENODATA : errno);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(path_.string() + ".partial"),
      descriptor_(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) Fail("create", temporary_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::Append(std::span<const std::byte> bytes) {
  unsynced_bytes_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) Fail("write", path_);
    bytes = bytes.subspan(count);
  }
  if (unsynced_bytes_ < kSyncEveryBytes) return;
  if (fdatasync(descriptor_) != 0) Fail("sync", path_);
  unsynced_bytes_ = 0;
}

void AtomicFile::Commit() {
  if (fsync(descriptor_) != 0) Fail("sync", path_);
  if (rename(temporary_.c_str(), path_.c_str()) != 0) Fail("create", path_);
  temporary_.clear();
  SyncFolder(std::filesystem::absolute(path_).parent_path());
}

}  // namespace tessera
