// A library for LD_PRELOAD, which makes file operations fail, crawl or kill their process. Its
// points are "read", "write", "fsync" and "rename", and the path is the file's, or the new name.

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>

#include "tests/e2e/faults/armed_faults.h"

namespace tessera {
namespace {

// Looking for faults reads and renames files itself.
thread_local bool is_inside = false;

// Empty unless it is a file or a folder.
std::string PathOf(int descriptor) {
  struct stat status = {};
  if (fstat(descriptor, &status) != 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) {
    return "";
  }
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

// Sets errno if the operation is to fail.
bool Fails(const char* point, const std::string& path) {
  if (is_inside || path.empty()) return false;
  is_inside = true;
  int error = 0;
  for (const ArmedFault& fault : FaultsAt(point, path)) {
    if (!Claim(fault, path)) continue;
    Suffer(fault, [] {});
    if (fault.action == "enospc") error = ENOSPC;
    if (fault.action == "eio") error = EIO;
  }
  is_inside = false;
  errno = error;
  return error != 0;
}

template <typename Function, typename... Arguments>
auto Intercept(const char* point, const std::string& path, const char* name,
               Arguments... arguments) {
  const auto real = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  return Fails(point, path) ? -1 : real(arguments...);
}

}  // namespace
}  // namespace tessera

using tessera::Intercept;
using tessera::PathOf;

extern "C" {

ssize_t pread(int file, void* data, size_t size, off_t offset) {
  return Intercept<ssize_t(int, void*, size_t, off_t)>("read", PathOf(file), "pread", file, data,
                                                       size, offset);
}

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return Intercept<ssize_t(int, const void*, size_t, off_t)>("write", PathOf(file), "pwrite", file,
                                                             data, size, offset);
}

ssize_t pwrite64(int file, const void* data, size_t size, off64_t offset) {
  return pwrite(file, data, size, offset);
}

ssize_t write(int file, const void* data, size_t size) {
  return Intercept<ssize_t(int, const void*, size_t)>("write", PathOf(file), "write", file, data,
                                                      size);
}

int fsync(int file) {
  return Intercept<int(int)>("fsync", PathOf(file), "fsync", file);
}

int fdatasync(int file) {
  return Intercept<int(int)>("fsync", PathOf(file), "fdatasync", file);
}

int rename(const char* from, const char* to) noexcept {
  return Intercept<int(const char*, const char*)>("rename", to, "rename", from, to);
}

}  // extern "C"
