#include "serializer/checkpoint_canvas.h"

#include <algorithm>
#include <cstring>

namespace tessera {
namespace {

template <typename Visit>
void WithValueType(Dtype dtype, const Visit& visit) {
  switch (dtype) {
    case Dtype::kFp32:
      return visit(float{});
    case Dtype::kFp16:
      return visit(Fp16{});
    case Dtype::kBf16:
      return visit(Bf16{});
  }
}

// The first row from `begin` on that has this mark, or `end`.
int64_t FindMark(const std::vector<uint8_t>& marks, uint8_t mark, int64_t begin, int64_t end) {
  const void* found = std::memchr(marks.data() + begin, mark, end - begin);
  return found == nullptr ? end : static_cast<const uint8_t*>(found) - marks.data();
}

// Copies rows of one strip out of a part, whose blocks come by in order and may end within a row.
class StripCopy {
 public:
  struct Side {
    Dtype dtype;
    int64_t values_per_row;

    int64_t row_bytes() const { return values_per_row * SizeOf(dtype); }
  };

  StripCopy(Side source, Side target, int64_t width)
      : source_(source), target_(target), width_(width) {}

  // Offsets must rise from call to call.
  void Add(int64_t offset, std::byte* target, int64_t rows) {
    const bool is_contiguous = width_ == source_.values_per_row && width_ == target_.values_per_row;
    if (is_contiguous) {
      transfers_.push_back({offset, target, 1, rows * width_});
    } else {
      transfers_.push_back({offset, target, rows, width_});
    }
  }

  void ListBlocks(int64_t block_bytes, std::vector<int64_t>& blocks) const {
    int64_t next = 0;
    for (const Transfer& transfer : transfers_) {
      const int64_t end = transfer.offset + (transfer.rows - 1) * source_.row_bytes() +
                          transfer.values * SizeOf(source_.dtype);
      next = std::max(next, transfer.offset / block_bytes);
      for (; next * block_bytes < end; ++next)
        blocks.push_back(next);
    }
  }

  void Take(int64_t offset, std::span<const std::byte> bytes) {
    const int64_t value_bytes = SizeOf(source_.dtype);
    while (next_ < transfers_.size()) {
      Transfer& transfer = transfers_[next_];
      const int64_t at = transfer.offset + copied_ * value_bytes - offset;
      if (at >= std::ssize(bytes)) return;
      const int64_t count =
          std::min(transfer.values - copied_, (std::ssize(bytes) - at) / value_bytes);
      ConvertValues(&bytes[at], source_.dtype, transfer.target + copied_ * SizeOf(target_.dtype),
                    target_.dtype, count);
      copied_ += count;
      if (copied_ < transfer.values) return;
      copied_ = 0;
      if (--transfer.rows == 0) {
        ++next_;
      } else {
        transfer.offset += source_.row_bytes();
        transfer.target += target_.row_bytes();
      }
    }
  }

 private:
  struct Transfer {
    int64_t offset;
    std::byte* target;
    int64_t rows;
    int64_t values;  // In each row.
  };

  Side source_;
  Side target_;
  int64_t width_;
  std::vector<Transfer> transfers_;
  size_t next_ = 0;
  int64_t copied_ = 0;  // Of the next transfer's first row.
};

void RunCopies(std::vector<StripCopy>& copies, int32_t part, CheckpointBlocks& blocks) {
  std::vector<int64_t> needed;
  for (const StripCopy& copy : copies)
    copy.ListBlocks(blocks.parts()[part].block_bytes, needed);
  std::ranges::sort(needed);
  needed.erase(std::unique(needed.begin(), needed.end()), needed.end());
  blocks.Scan(part, needed, [&](int64_t offset, std::span<const std::byte> bytes) {
    for (StripCopy& copy : copies)
      copy.Take(offset, bytes);
  });
}

}  // namespace

StripedArea StripeArea(const StateTensor& tensor, const Rectangle& area,
                       std::span<const StoredPiece* const> pieces) {
  std::vector<int64_t> cuts = {area.column_begin, area.column_end};
  for (const StoredPiece* piece : pieces) {
    cuts.push_back(std::max(piece->area.column_begin, area.column_begin));
    cuts.push_back(std::min(piece->area.column_end, area.column_end));
  }
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  return {area, cuts, tensor.one_value_per_row};
}

PieceCanvas::PieceCanvas(const StripedArea& layout, Dtype dtype, std::span<std::byte> values)
    : layout_(layout), dtype_(dtype), values_(values), is_filled_(layout.strips()) {
  for (std::vector<uint8_t>& marks : is_filled_)
    marks.resize(layout.area.rows());
}

template <typename Visit>
void PieceCanvas::Claim(int64_t strip, int64_t begin, int64_t end, const Visit& visit) {
  std::vector<uint8_t>& marks = is_filled_[strip];
  for (int64_t first = FindMark(marks, 0, begin, end); first < end;) {
    const int64_t gap_end = FindMark(marks, 1, first, end);
    visit(first, gap_end - first);
    std::memset(&marks[first], 1, gap_end - first);
    first = FindMark(marks, 0, gap_end, end);
  }
}

void PieceCanvas::Paint(const StoredPiece& piece, CheckpointBlocks& blocks) {
  const int64_t origin = layout_.area.row_begin;
  const int64_t begin = std::max(piece.area.row_begin, origin);
  const int64_t end = std::min(piece.area.row_end, layout_.area.row_end);
  if (begin >= end) return;
  const StripCopy::Side source = {piece.dtype, layout_.one_value_per_row ? 1 : piece.area.width()};
  const StripCopy::Side target = {dtype_, layout_.values_per_row()};
  std::vector<PieceRows> spans;
  std::vector<StripCopy> copies;
  for (int64_t strip = 0; strip < layout_.strips(); ++strip) {
    const int64_t column = layout_.cuts[strip] - piece.area.column_begin;
    if (column < 0 || column >= piece.area.width()) continue;
    if (IsFilled(strip, begin - origin, end - origin)) continue;
    if (copies.empty()) spans = RowsBetween(piece, begin, end, blocks);
    StripCopy& copy = copies.emplace_back(source, target, ValuesIn(strip));
    const int64_t strip_offset =
        piece.values_offset + (layout_.one_value_per_row ? 0 : column * SizeOf(piece.dtype));
    for (const PieceRows& span : spans) {
      const int64_t span_begin = span.row - origin;
      Claim(strip, span_begin, span_begin + span.count, [&](int64_t first, int64_t count) {
        const int64_t index = span.index + first - span_begin;
        copy.Add(strip_offset + index * source.row_bytes(), &values_[OffsetOf(strip, first)],
                 count);
      });
    }
  }
  RunCopies(copies, piece.part, blocks);
}

void PieceCanvas::Paint(const PieceCanvas& other) {
  const int64_t rows = layout_.area.rows();
  for (int64_t strip = 0; strip < layout_.strips(); ++strip) {
    const int64_t bytes = ValuesIn(strip) * SizeOf(dtype_);
    for (int64_t row = 0; row < rows; ++row) {
      if (is_filled_[strip][row] != 0 || other.is_filled_[strip][row] == 0) continue;
      const int64_t offset = OffsetOf(strip, row);
      std::memcpy(&values_[offset], &other.values_[offset], bytes);
      is_filled_[strip][row] = 1;
    }
  }
}

std::optional<Rectangle> PieceCanvas::FindGap() const {
  const int64_t rows = layout_.area.rows();
  for (int64_t strip = 0; strip < layout_.strips(); ++strip) {
    const int64_t first = FindMark(is_filled_[strip], 0, 0, rows);
    if (first == rows) continue;
    const int64_t end = FindMark(is_filled_[strip], 1, first, rows);
    return Rectangle{layout_.area.row_begin + first, layout_.area.row_begin + end,
                     layout_.cuts[strip], layout_.cuts[strip + 1]};
  }
  return std::nullopt;
}

bool PieceCanvas::IsFilled(int64_t strip, int64_t begin, int64_t end) const {
  return FindMark(is_filled_[strip], 0, begin, end) == end;
}

int64_t PieceCanvas::ValuesIn(int64_t strip) const {
  return layout_.one_value_per_row ? 1 : layout_.cuts[strip + 1] - layout_.cuts[strip];
}

int64_t PieceCanvas::OffsetOf(int64_t strip, int64_t row) const {
  const int64_t column = layout_.one_value_per_row ? strip : layout_.cuts[strip] - layout_.cuts[0];
  return (row * layout_.values_per_row() + column) * SizeOf(dtype_);
}

void ConvertValues(const std::byte* source, Dtype source_dtype, std::byte* target,
                   Dtype target_dtype, int64_t count) {
  if (source_dtype == target_dtype) {
    std::memcpy(target, source, count * SizeOf(source_dtype));
    return;
  }
  WithValueType(source_dtype, [&](auto stored) {
    WithValueType(target_dtype, [&](auto wanted) {
      for (int64_t index = 0; index < count; ++index) {
        std::memcpy(&stored, source + index * sizeof(stored), sizeof(stored));
        wanted = RoundNearest<decltype(wanted)>(ToFloat(stored));
        std::memcpy(target + index * sizeof(wanted), &wanted, sizeof(wanted));
      }
    });
  });
}

}  // namespace tessera
