#include "pipeline/data/text_stream.h"

#include <arrow/buffer.h>
#include <arrow/io/compressed.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/util/compression.h>
#include <arrow/util/utf8.h>
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "pipeline/data/arrow_result.h"

namespace tessera {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr int64_t kMagicBytes = 4;
constexpr size_t kLeastFetch = 4096;

class FileStream : public arrow::io::InputStream {
 public:
  explicit FileStream(const InputFile& input) : input_(input), size_(input.Stamp().size) {}

  int64_t position() const { return position_; }

  arrow::Result<int64_t> Read(int64_t size, void* out) override {
    size = std::min(size, size_ - position_);
    input_.ReadAt(position_, {static_cast<char*>(out), static_cast<size_t>(size)});
    position_ += size;
    return size;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    std::string bytes = input_.ReadAt(position_, std::min(size, size_ - position_));
    position_ += std::ssize(bytes);
    return arrow::Buffer::FromString(std::move(bytes));
  }

  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  const InputFile& input_;
  int64_t size_;
  int64_t position_ = 0;
};

std::optional<arrow::Compression::type> CompressionOf(const InputFile& input) {
  const std::string magic = input.ReadAt(0, std::min(input.Stamp().size, kMagicBytes));
  if (magic.starts_with("\x1F\x8B")) {
    return arrow::Compression::GZIP;
  }
  // The second starts the skippable frame that pzstd writes first.
  if (magic == "\x28\xB5\x2F\xFD" || magic == "P*M\x18") {
    return arrow::Compression::ZSTD;
  }
  return std::nullopt;
}

[[noreturn]] void ThrowBrokenUtf16() {
  throw std::runtime_error(
      "the file starts as UTF-16 text, but is damaged or cut short. Save it again, as UTF-8.");
}

}  // namespace

// The file's bytes, unpacked.
class TextStream::Bytes {
 public:
  explicit Bytes(const InputFile& input)
      : file_(std::make_shared<FileStream>(input)), stream_(file_) {
    if (const auto compression = CompressionOf(input)) {
      codec_ = ValueOrThrow(arrow::util::Codec::Create(*compression));
      stream_ = ValueOrThrow(
          arrow::io::CompressedInputStream::Make(codec_.get(), file_, arrow::system_memory_pool()));
    }
  }

  bool is_compressed() const { return codec_ != nullptr; }
  int64_t file_position() const { return file_->position(); }

  // Appends `size` bytes, or fewer at the end. False if there were none.
  bool AppendTo(std::string& bytes, size_t size) {
    const size_t before = bytes.size();
    bytes.resize(before + size);
    const arrow::Result<int64_t> count = stream_->Read(static_cast<int64_t>(size), &bytes[before]);
    if (!count.ok()) {
      throw std::runtime_error(
          fmt::format("the compressed file is corrupt or cut short ({}). Write it again.",
                      count.status().message()));
    }
    bytes.resize(before + *count);
    return *count > 0;
  }

 private:
  std::unique_ptr<arrow::util::Codec> codec_;
  std::shared_ptr<FileStream> file_;
  std::shared_ptr<arrow::io::InputStream> stream_;
};

TextStream::TextStream(const InputFile& input) : bytes_(std::make_unique<Bytes>(input)) {
  bytes_->AppendTo(text_, kMagicBytes);
  if (text_.starts_with(kUtf8Mark)) {
    Skip(kUtf8Mark.size());
  } else if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF")) {
    encoding_ = text_.starts_with('\xFF') ? Encoding::kUtf16Little : Encoding::kUtf16Big;
    unconverted_ = std::exchange(text_, {}).substr(2);
    ConvertUtf16();
  }
}

TextStream::~TextStream() = default;

std::string_view TextStream::Peek(size_t size) {
  if (text_.size() - skipped_ < size) {
    text_.erase(0, std::exchange(skipped_, 0));
    bool has_more = true;
    while (has_more && text_.size() < size) {
      has_more = Fetch(std::max(kLeastFetch, size - text_.size()));
    }
  }
  return std::string_view(text_).substr(skipped_, size);
}

void TextStream::Skip(size_t size) {
  skipped_ += size;
  position_ += static_cast<int64_t>(size);
}

bool TextStream::is_verbatim() const {
  return encoding_ == Encoding::kUtf8 && !bytes_->is_compressed();
}

double TextStream::FileBytesPassed() const {
  const auto fetched = static_cast<double>(position_ + text_.size() - skipped_);
  return static_cast<double>(bytes_->file_position()) * position_ / std::max(fetched, 1.0);
}

bool TextStream::Fetch(size_t size) {
  if (encoding_ == Encoding::kUtf8) {
    return bytes_->AppendTo(text_, size);
  }
  if (bytes_->AppendTo(unconverted_, size)) {
    ConvertUtf16();
    return true;
  }
  if (!unconverted_.empty()) {
    ThrowBrokenUtf16();
  }
  return false;
}

void TextStream::ConvertUtf16() {
  const size_t high = encoding_ == Encoding::kUtf16Little ? 1 : 0;
  std::u16string units(unconverted_.size() / 2, u'\0');
  for (size_t unit = 0; unit < units.size(); ++unit) {
    units[unit] = static_cast<char16_t>(static_cast<uint8_t>(unconverted_[2 * unit + high]) << 8 |
                                        static_cast<uint8_t>(unconverted_[2 * unit + 1 - high]));
  }
  const bool ends_in_half_pair = !units.empty() && (units.back() & 0xFC00) == 0xD800;
  if (ends_in_half_pair) {
    units.pop_back();
  }
  const arrow::Result<std::string> converted = arrow::util::UTF16StringToUTF8(units);
  if (!converted.ok()) {
    ThrowBrokenUtf16();
  }
  text_ += *converted;
  unconverted_.erase(0, 2 * units.size());
}

}  // namespace tessera
