#include "pipeline/data/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>

namespace tessera {
namespace {

// Unlike its base, it does not repeat the code's text after the message.
class RewordedSystemError : public std::system_error {
 public:
  RewordedSystemError(std::error_code code, const std::string& message)
      : std::system_error(code), message_(message) {}

  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;
};

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot open the file");
  }
}

InputFile::~InputFile() {
  close(descriptor_);
}

FileStamp InputFile::Stamp() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot examine the file");
  }
  if (!S_ISREG(status.st_mode)) {
    throw std::runtime_error("this is not a regular file. Save the data to one first.");
  }
  return {.size = status.st_size,
          .modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
          .inode = status.st_ino};
}

void ReadFully(int descriptor, int64_t offset, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor, bytes.data(), bytes.size(), offset);
    if (count > 0) {
      offset += count;
      bytes = bytes.subspan(count);
    } else if (count == 0) {
      throw std::runtime_error("the file ends early");
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "cannot read the file");
    }
  }
}

void InputFile::ReadAt(int64_t offset, std::span<char> bytes) const {
  ReadFully(descriptor_, offset, bytes);
}

std::string InputFile::ReadAt(int64_t offset, int64_t size) const {
  std::string bytes(size, '\0');
  ReadAt(offset, bytes);
  return bytes;
}

void RethrowWithPath(const std::string& path) {
  try {
    throw;
  } catch (const std::system_error& error) {
    throw RewordedSystemError(error.code(), path + ": " + error.what());
  } catch (const std::exception& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

}  // namespace tessera
