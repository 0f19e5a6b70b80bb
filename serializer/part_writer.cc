#include "serializer/part_writer.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "serializer/manifest_outline.h"
#include "serializer/part_layout.h"

namespace tessera {
namespace {

// Small enough to stay in a core's cache while it is scanned, hashed and copied.
constexpr int64_t kStepBytes = int64_t{128} << 10;

// Small blocks let a reader skip more, and large ones keep the manifest short.
int64_t BlockBytesFor(int64_t part_bytes) {
  constexpr int64_t kSmallest = int64_t{64} << 10;
  constexpr uint64_t kBlocksPerPart = 4096;
  return std::clamp<int64_t>(std::bit_ceil(part_bytes / kBlocksPerPart), kSmallest,
                             kMaxChecksumBlockBytes);
}

// The exponent bits of all the values in a 64-bit word.
uint64_t ExponentBits(Dtype dtype) {
  if (dtype == Dtype::kFp32) return 0x7F800000'7F800000;
  return dtype == Dtype::kFp16 ? 0x7C00'7C00'7C00'7C00 : 0x7F80'7F80'7F80'7F80;
}

constexpr int64_t kGroupBytes = 256;

// Adding 1 to an exponent of all ones carries into the sign. The fixed length lets it vectorize.
bool IsGroupFinite(const std::byte* group, uint64_t exponents) {
  const uint64_t ones = exponents & ~(exponents << 1);
  uint64_t sums = 0;
  for (int64_t at = 0; at < kGroupBytes; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, group + at, sizeof(word));
    sums |= (word & exponents) + ones;
  }
  return (sums & ~exponents) == 0;
}

// The index of the first value that is NaN or infinite.
std::optional<int64_t> FindNotFinite(std::span<const std::byte> values, Dtype dtype) {
  const uint64_t exponents = ExponentBits(dtype);
  int64_t at = 0;
  while (at + kGroupBytes <= std::ssize(values) && IsGroupFinite(&values[at], exponents)) {
    at += kGroupBytes;
  }
  const int64_t value_bytes = SizeOf(dtype);
  const uint64_t exponent = exponents >> (64 - 8 * value_bytes);
  for (; at < std::ssize(values); at += value_bytes) {
    uint64_t bits = 0;
    std::memcpy(&bits, &values[at], value_bytes);
    if ((bits & exponent) == exponent) return at / value_bytes;
  }
  return std::nullopt;
}

}  // namespace

class PartWriter::Impl {
 public:
  Impl(std::filesystem::path path, std::vector<StateTensor> tensors, std::vector<Piece> pieces,
       FileSystem& files)
      : files_(files), path_(std::move(path)), tensors_(std::move(tensors)) {
    CheckStateTensors(tensors_);
    arrays_ = LayOutPart(tensors_, pieces);
    const std::string header = PartHeader(tensors_, pieces, arrays_);
    header_bytes_ = std::ssize(header);
    part_.file = path_.filename();
    part_.bytes = header_bytes_ + (arrays_.empty() ? 0 : arrays_.back().end());
    part_.pieces = std::move(pieces);
    part_.block_bytes = BlockBytesFor(part_.bytes);
    XXH3_64bits_reset(&hash_);
    file_ = files.Create(path_);
    Write(std::as_bytes(std::span(header)));
    SkipToNextValue();
  }

  void Append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      if (next_ == arrays_.size()) Misuse("got more bytes than its pieces have");
      const PartArray& array = arrays_[next_];
      const int64_t count = std::min({std::ssize(bytes), array.end() - position(), kStepBytes});
      if (count % array.value_bytes != 0) Misuse("got bytes that end within a value");
      if (array.tensor) {
        CheckValues(array, bytes.first(count));
      } else {
        CheckRowNumbers(array, bytes.first(count));
      }
      Write(bytes.first(count));
      bytes = bytes.subspan(count);
      SkipToNextValue();
    }
  }

  std::string Finish() {
    if (next_ < arrays_.size()) Misuse("got fewer bytes than its pieces have");
    file_->Sync();
    return SerializePart(part_);
  }

 private:
  // From the end of the header, like an array's offset.
  int64_t position() const { return written_ - header_bytes_; }

  [[noreturn]] void Misuse(const std::string& fault) const {
    throw std::invalid_argument("the writer of " + path_.string() + " " + fault);
  }

  void Write(std::span<const std::byte> bytes) {
    file_->Append(bytes);
    while (!bytes.empty()) {
      const int64_t count =
          std::min(std::ssize(bytes), part_.block_bytes - written_ % part_.block_bytes);
      XXH3_64bits_update(&hash_, bytes.data(), count);
      bytes = bytes.subspan(count);
      written_ += count;
      if (written_ % part_.block_bytes == 0 || written_ == part_.bytes) {
        part_.checksums.push_back(XXH3_64bits_digest(&hash_));
        XXH3_64bits_reset(&hash_);
      }
    }
  }

  // Passes the arrays that are complete or empty, and writes the padding between them.
  void SkipToNextValue() {
    constexpr std::array<std::byte, sizeof(int64_t)> kZeros{};
    for (; next_ < arrays_.size(); ++next_) {
      const PartArray& array = arrays_[next_];
      if (position() < array.offset) Write(std::span(kZeros).first(array.offset - position()));
      if (position() < array.end()) return;
    }
  }

  void CheckRowNumbers(const PartArray& array, std::span<const std::byte> bytes) {
    if (position() == array.offset) last_row_ = -1;
    const Rectangle& area = part_.pieces[array.piece].area;
    for (size_t at = 0; at < bytes.size(); at += sizeof(int64_t)) {
      int64_t row = 0;
      std::memcpy(&row, &bytes[at], sizeof(row));
      if (row <= last_row_ || row >= area.rows()) {
        Misuse("got row number " + std::to_string(row) + " out of order or outside " +
               FormatArea(area));
      }
      last_row_ = row;
    }
  }

  void CheckValues(const PartArray& array, std::span<const std::byte> bytes) {
    const StateTensor& tensor = tensors_[*array.tensor];
    if (tensor.holds_integers) return;
    const std::optional<int64_t> found = FindNotFinite(bytes, tensor.dtype);
    if (!found) return;
    const int64_t value = (position() - array.offset) / array.value_bytes + *found;
    const Piece& piece = part_.pieces[array.piece];
    const int64_t index = value / array.width;
    const int64_t row = piece.listed_rows ? ListedRow(array.piece, index) : index;
    throw NotFinite("tensor \"" + tensor.name + "\" has a NaN or an infinity in row " +
                    std::to_string(piece.area.row_begin + row) + ", so it is not checkpointed");
  }

  // Read back from the file, so that no list has to stay in memory for the sake of a message.
  int64_t ListedRow(int32_t piece, int64_t index) {
    const PartArray& list = *std::ranges::find(arrays_, piece, &PartArray::piece);
    file_->Sync();
    int64_t row = 0;
    files_.Open(path_, FileSystem::Links::kRefuse, FileSystem::Caching::kCached)
        ->Read(header_bytes_ + list.offset + index * list.value_bytes,
               std::as_writable_bytes(std::span(&row, 1)));
    return row;
  }

  XXH3_state_t hash_{};  // Of the block that is being written.
  FileSystem& files_;
  std::filesystem::path path_;
  std::vector<StateTensor> tensors_;
  std::vector<PartArray> arrays_;
  PartOutline part_;
  std::unique_ptr<AppendOnlyFile> file_;
  int64_t header_bytes_ = 0;
  int64_t written_ = 0;
  size_t next_ = 0;  // The array that takes the next value.
  int64_t last_row_ = -1;
};

PartWriter::PartWriter(const std::filesystem::path& path, std::vector<StateTensor> tensors,
                       std::vector<Piece> pieces, FileSystem& files)
    : impl_(std::make_unique<Impl>(path, std::move(tensors), std::move(pieces), files)) {}

PartWriter::~PartWriter() = default;

void PartWriter::Append(std::span<const std::byte> bytes) {
  impl_->Append(bytes);
}

std::string PartWriter::Finish() {
  return impl_->Finish();
}

}  // namespace tessera
