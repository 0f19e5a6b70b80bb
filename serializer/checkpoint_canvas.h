#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "serializer/checkpoint_blocks.h"
#include "serializer/checkpoint_index.h"

namespace tessera {

// A rectangle of a tensor, cut into strips of columns that no piece's edge runs through.
struct StripedArea {
  Rectangle area;
  std::vector<int64_t> cuts;  // Rising, from the area's first column to its end.
  bool one_value_per_row = false;

  int64_t strips() const { return std::ssize(cuts) - 1; }
  // With one value per row, each strip has its own.
  int64_t values_per_row() const { return one_value_per_row ? strips() : area.width(); }
};

StripedArea StripeArea(const StateTensor& tensor, const Rectangle& area,
                       std::span<const StoredPiece* const> pieces);

// Puts a rectangle together from pieces. The first to have a value wins, so what lies beneath is
// not even read. It needs a byte for each row of each strip.
class PieceCanvas {
 public:
  // `layout` and `values`, which are row-major, must outlive it.
  PieceCanvas(const StripedArea& layout, Dtype dtype, std::span<std::byte> values);

  void Paint(const StoredPiece& piece, CheckpointBlocks& blocks);
  // The other has the same layout and type.
  void Paint(const PieceCanvas& other);

  // Some of the area that has no values yet.
  std::optional<Rectangle> FindGap() const;

 private:
  // Calls `visit(first, count)` for the rows, counted from the area's first, that a strip still
  // lacks from `begin` up to `end`. Then they count as filled.
  template <typename Visit>
  void Claim(int64_t strip, int64_t begin, int64_t end, const Visit& visit);

  bool IsFilled(int64_t strip, int64_t begin, int64_t end) const;
  int64_t ValuesIn(int64_t strip) const;
  int64_t OffsetOf(int64_t strip, int64_t row) const;

  const StripedArea& layout_;
  Dtype dtype_;
  std::span<std::byte> values_;
  std::vector<std::vector<uint8_t>> is_filled_;  // By strip and row.
};

// Rounds to nearest, or keeps the bits if the types are the same. Nothing has to be aligned.
void ConvertValues(const std::byte* source, Dtype source_dtype, std::byte* target,
                   Dtype target_dtype, int64_t count);

}  // namespace tessera
