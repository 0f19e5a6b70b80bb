#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace tessera {

// Stands for an id that is null, empty or NaN.
inline constexpr int64_t kNoId = std::numeric_limits<int64_t>::min();

// A column or a module's output, for one batch. It holds either ids or numbers.
struct Items {
  // The position of an id that no cell held.
  static constexpr int32_t kFilledIn = -1;

  // Row r has the items [offsets[r], offsets[r + 1]). If empty, number r is row r.
  std::vector<int64_t> offsets;
  std::vector<int64_t> ids;     // Row numbers, or the bits of tokens.
  std::vector<double> numbers;  // NaN is missing.
  // Where each item stood in its cell, which finds its weight. If empty, none has moved.
  std::vector<int32_t> positions;

  int64_t FirstItem(int64_t row) const { return offsets.empty() ? row : offsets[row]; }
  int32_t PositionOf(int64_t item, int64_t first_of_row) const {
    return positions.empty() ? static_cast<int32_t>(item - first_of_row) : positions[item];
  }
};

// Leaves the ids for which keep(row, index in its bag, the bag's length, id) holds.
template <typename Predicate>
void KeepIds(Items& items, Predicate keep) {
  const bool had_positions = !items.positions.empty();
  items.positions.resize(items.ids.size());
  int64_t kept = 0;
  int64_t begin = 0;
  for (int64_t row = 0; row + 1 < std::ssize(items.offsets); ++row) {
    const int64_t end = items.offsets[row + 1];
    for (int64_t item = begin; item < end; ++item) {
      if (!keep(row, item - begin, end - begin, items.ids[item])) {
        continue;
      }
      items.positions[kept] =
          had_positions ? items.positions[item] : static_cast<int32_t>(item - begin);
      items.ids[kept++] = items.ids[item];
    }
    items.offsets[row + 1] = kept;
    begin = end;
  }
  items.ids.resize(kept);
  items.positions.resize(kept);
}

// What Batch::raw holds.
struct RawBatch {
  // One for each of Recipe::columns, and then room for the modules' outputs.
  std::vector<Items> slots;
  std::vector<int64_t> bad_rows;  // Rising.
  bool is_fresh = false;          // Modules work in place, so they can run only once.
};

}  // namespace tessera
