#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "pipeline/data/fault.h"
#include "pipeline/data/number_text.h"

namespace tessera {

// Some rows of one column, as any file format delivers them. A row is a list of items, and an item
// is null or refers to a value. Values may be shared, so that a dictionary is converted only once.
struct Cells {
  static constexpr int32_t kNull = -1;

  size_t rows = 0;
  // Row r has the items [offsets[r], offsets[r + 1]). If empty, item r is row r.
  std::vector<uint32_t> offsets;
  // Each item's index into `values`, or kNull. If empty, item i is value i.
  std::vector<int32_t> indices;
  std::variant<std::vector<int64_t>, std::vector<uint64_t>, std::vector<float>, std::vector<double>,
               std::vector<std::string_view>>
      values;
  // Holds the text of values that point to nothing longer-lived.
  std::deque<std::string> text;
  NumberStyle style;  // Of text values.
  std::vector<RowFlaw> flaws;

  size_t FirstItem(size_t row) const { return offsets.empty() ? row : offsets[row]; }
  size_t items() const { return FirstItem(rows); }
  int64_t ValueIndex(size_t item) const {
    return indices.empty() ? static_cast<int64_t>(item) : indices[item];
  }

  // Empties this, keeping its memory, and returns the values to fill.
  template <typename Value>
  std::vector<Value>& Reset(size_t row_count) {
    rows = row_count;
    offsets.clear();
    indices.clear();
    text.clear();
    style = {};
    flaws.clear();
    if (auto* kept = std::get_if<std::vector<Value>>(&values)) {
      kept->clear();
      return *kept;
    }
    return values.emplace<std::vector<Value>>();
  }
};

}  // namespace tessera
