#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "serializer/checkpoint_blocks.h"
#include "serializer/manifest_outline.h"

namespace tessera {

// Integers are read as pairs of floats, whose bits nothing touches.
inline Rectangle AsFloatPairs(const Rectangle& area) {
  return {area.row_begin, area.row_end, 2 * area.column_begin, 2 * area.column_end};
}

// One tensor's share of a piece, and its place in a part.
struct StoredPiece {
  Rectangle area;  // Of integers, AsFloatPairs.
  std::optional<int32_t> replica;
  std::optional<int64_t> listed_rows;
  Dtype dtype = Dtype::kFp32;
  int32_t part = 0;  // Among the chain's parts, of which the newest checkpoint's come first.
  int64_t list_offset = 0;
  int64_t values_offset = 0;
};

// Rows of a piece that follow each other both in the tensor and in the file.
struct PieceRows {
  int64_t row = 0;    // The first, in the tensor.
  int64_t index = 0;  // Its place among the piece's rows.
  int64_t count = 0;
};

// The piece's rows from `begin` up to `end`, rising. Of a list it reads little else.
std::vector<PieceRows> RowsBetween(const StoredPiece& piece, int64_t begin, int64_t end,
                                   CheckpointBlocks& blocks);

// The parts of a chain, as StoredPiece counts them.
std::vector<PartFile> PartFilesOf(const std::vector<ManifestOutline>& chain);

// Finds the pieces of a chain that count for its newest checkpoint.
class CheckpointIndex {
 public:
  explicit CheckpointIndex(const std::vector<ManifestOutline>& chain);

  const std::vector<StateTensor>& tensors() const { return tensors_; }
  // Null if there is none.
  const StateTensor* Find(const std::string& name) const;

  // Those that cross the area, newest first. `tensor` is one of tensors().
  std::vector<const StoredPiece*> PiecesIn(const StateTensor& tensor, const Rectangle& area) const;

 private:
  struct Entry {
    StoredPiece piece;
    int64_t reach = 0;  // The highest `row_end` of this entry and those before it.
  };

  void AddPart(const ManifestOutline& outline, const PartOutline& part, int32_t number,
               bool is_base);

  std::vector<StateTensor> tensors_;
  std::unordered_map<std::string, size_t> numbers_;
  std::vector<std::vector<Entry>> entries_;  // For each tensor, by their first rows.
};

}  // namespace tessera
