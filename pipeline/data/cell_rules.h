#pragma once

// What a value means, whichever file format it came from. The conversions give one result for each
// of Cells::values; Spread turns that into one for each item.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/data/cells.h"
#include "pipeline/data/items.h"
#include "pipeline/data/recipe.h"

namespace tessera {

// A missing value gives NaN. Anything else that is not one finite number gives +infinity.
void ToNumbers(const Cells& cells, std::vector<double>& numbers);

// Whether an item that gave +infinity would be a number, if the job stated a decimal mark.
bool HingesOnDecimalMark(const Cells& cells, size_t item);

// A job's bound as the column would hold it, so that a 32-bit 3.3 is at least 3.3.
double AsStored(double bound, const Cells& cells);

// An id code is a row number or a token, as `use` has it, or kNoId, or this. Row numbers stop short
// of the two, and a token meets one of them once in 2^63 times.
inline constexpr int64_t kNotAnId = kNoId + 1;

void ToIdCodes(const Cells& cells, const ColumnUse& use, std::vector<int64_t>& codes);

// The text whose token an item has. Empty if it is missing.
std::string IdTextOf(const Cells& cells, size_t item);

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

// Cuts text cells into lists of items without spaces around them; an empty cell has none. Cells of
// other types stay as they are.
void SplitText(Cells& cells, std::string_view separator);

// An item as a message quotes it: shortened, with escapes for what is not printable.
std::string Excerpt(const Cells& cells, size_t item);
std::string Excerpt(std::string_view text);

}  // namespace tessera
