#pragma once

// What a value means, whichever file format it came from. The conversions give one result for each
// of Cells::values; Spread turns that into one for each item.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/data/cells.h"
#include "pipeline/data/recipe.h"

namespace tessera {

// An empty value or a NaN gives NaN. Anything else that is no finite number gives +infinity.
void ToNumbers(const Cells& cells, std::vector<double>& numbers);

// An id code is a table's row, or one of these.
inline constexpr int64_t kNoId = -1;  // Null, empty or NaN.
inline constexpr int64_t kNotAnId = -2;
inline constexpr int64_t kIdOutOfRange = -3;
inline constexpr int64_t kDroppedId = -4;
inline constexpr int64_t kWrappedId = -5;  // kWrappedId - r stands for an id that wrapped to row r.

void ToIdCodes(const Cells& cells, const IdRule& rule, std::vector<int64_t>& codes);

template <typename Result>
void Spread(const Cells& cells, Result of_null, std::vector<Result>& results,
            std::vector<Result>& scratch) {
  if (cells.indices.empty()) {
    results.resize(cells.items());
    return;
  }
  static_assert(Cells::kNull == -1);
  results.insert(results.begin(), of_null);
  const Result* of_value = results.data() + 1;
  scratch.resize(cells.indices.size());
  for (size_t item = 0; item < scratch.size(); ++item) {
    scratch[item] = of_value[cells.indices[item]];
  }
  results.swap(scratch);
}

// Cuts text cells into lists; an empty cell has no items. Cells of other types stay as they are.
void SplitText(Cells& cells, std::string_view separator);

// An item as a message quotes it: shortened, with escapes for what is not printable.
std::string Excerpt(const Cells& cells, size_t item);
std::string Excerpt(std::string_view text);

}  // namespace tessera
