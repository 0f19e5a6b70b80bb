#include "pipeline/predict/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace tessera {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto failure = [&path](int error) {
    return std::system_error(error, std::generic_category(), "cannot map " + path.string());
  };
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw failure(errno);
  size_ = lseek(descriptor, 0, SEEK_END);
  data_ = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (data_ == MAP_FAILED) throw failure(error);
  // Without this, each row that is looked up would fetch its neighbours too.
  madvise(data_, size_, MADV_RANDOM);
}

MappedFile::~MappedFile() {
  munmap(data_, size_);
}

}  // namespace tessera
