#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "pipeline/data/input_file.h"

namespace tessera {

// A file's text from its start to its end: unpacked if it is gzip or zstd, turned into UTF-8 if it
// is UTF-16, and without a byte order mark. Failures throw std::runtime_error with the cause.
class TextStream {
 public:
  // `input` must outlive this.
  explicit TextStream(const InputFile& input);
  ~TextStream();

  // The next `size` bytes, or fewer at the end. They last until the next Peek.
  std::string_view Peek(size_t size);
  // Passes over bytes that were peeked at.
  void Skip(size_t size);

  // Whether the text is the file's own bytes, so that position() is an offset in the file.
  bool is_verbatim() const;
  int64_t position() const { return position_; }
  // How much of the file lies before position(). Unless it is verbatim, that is an estimate.
  double FileBytesPassed() const;

 private:
  class Bytes;

  enum class Encoding { kUtf8, kUtf16Little, kUtf16Big };

  // False at the end.
  bool Fetch(size_t size);
  // Converts what has been fetched, but for a character that is cut in two.
  void ConvertUtf16();

  std::unique_ptr<Bytes> bytes_;
  Encoding encoding_ = Encoding::kUtf8;
  std::string unconverted_;
  std::string text_;
  size_t skipped_ = 0;  // In `text_`.
  int64_t position_ = 0;
};

}  // namespace tessera
