#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/data/bad_row.h"
#include "pipeline/data/batch.h"
#include "pipeline/data/recipe.h"
#include "pipeline/data/row_range.h"

namespace tessera {

// One feature's bags at half a Jagged's size, so that twice the rows can be mixed.
struct Bags {
  std::vector<uint32_t> offsets = {0};
  std::vector<uint32_t> ids;        // The low halves.
  std::vector<uint32_t> high_bits;  // Only for tables of more than 2^32 rows.
  std::vector<float> weights;       // Only for weighted features.
};

struct RowNote {
  static constexpr int32_t kGood = -1;

  int32_t bad_row = kGood;  // Index into Rows::bad_rows.
  uint32_t dropped_ids = 0;
  uint32_t wrapped_ids = 0;
};

// Decoded and transformed rows. A bad row's values mean nothing.
struct Rows {
  size_t dense_width = 0;
  std::vector<float> dense;  // [size(), dense_width]
  std::vector<float> labels;
  std::vector<float> weights;
  std::vector<Bags> sparse;
  std::vector<RowNote> notes;  // Empty while there is nothing to note, else one for each row.
  std::vector<BadRow> bad_rows;

  size_t size() const { return labels.size(); }

  // Leaves no rows, in the shape of `recipe`, and keeps the memory.
  void Clear(const Recipe& recipe);
};

// What a row takes apart from its ids and their weights, which take kItemBytes each.
int64_t FixedRowBytes(const Recipe& recipe);
inline constexpr int64_t kItemBytes = 4;

// Makes `to` hold the rows `picks` of `from`.
void Gather(const Rows& from, std::span<const uint32_t> picks, Rows& to);

// Appends to a batch whose sparse features are held apart, in `sparse`.
void AppendToBatch(const Rows& rows, RowRange range, Batch& batch, std::span<Jagged> sparse);

}  // namespace tessera
