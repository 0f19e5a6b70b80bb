#include "pipeline/data/spool.h"

#include <arrow/util/compression.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <vector>

#include "pipeline/data/arrow_result.h"
#include "pipeline/data/input_file.h"

namespace tessera {
namespace {

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

[[noreturn]] void ThrowCannotWrite() {
  const int code = errno;
  throw std::system_error(code, std::generic_category(),
                          "cannot keep a seekable copy of the text in " + TemporaryFolder() +
                              " (set TMPDIR to a folder with room, or save it as plain UTF-8)");
}

int OpenNamelessFile() {
  std::string name = TemporaryFolder() + "/tessera-text-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) {
    ThrowCannotWrite();
  }
  unlink(name.c_str());
  return descriptor;
}

std::unique_ptr<arrow::util::Codec> NewCodec() {
  return ValueOrThrow(arrow::util::Codec::Create(arrow::Compression::ZSTD, 1));
}

}  // namespace

Spool::~Spool() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

Spool::Entry Spool::Append(std::string_view text) {
  if (descriptor_ < 0) {
    descriptor_ = OpenNamelessFile();
  }
  const auto codec = NewCodec();
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  std::vector<uint8_t> stored(codec->MaxCompressedLen(std::ssize(text), bytes));
  stored.resize(
      ValueOrThrow(codec->Compress(std::ssize(text), bytes, std::ssize(stored), stored.data())));
  const Entry entry = {size_, std::ssize(stored), std::ssize(text)};
  for (size_t done = 0; done < stored.size();) {
    const ssize_t count = write(descriptor_, stored.data() + done, stored.size() - done);
    if (count >= 0) {
      done += count;
    } else if (errno != EINTR) {
      ThrowCannotWrite();
    }
  }
  size_ += entry.stored_size;
  return entry;
}

std::string Spool::Read(const Entry& entry) const {
  std::string stored(entry.stored_size, '\0');
  ReadFully(descriptor_, entry.offset, stored);
  std::string text(entry.size, '\0');
  ValueOrThrow(NewCodec()->Decompress(entry.stored_size,
                                      reinterpret_cast<const uint8_t*>(stored.data()), entry.size,
                                      reinterpret_cast<uint8_t*>(text.data())));
  return text;
}

}  // namespace tessera
