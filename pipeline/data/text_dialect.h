#pragma once

// How a text file is written, as far as its start and the job tell.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/data/column_names.h"
#include "pipeline/data/number_text.h"
#include "pipeline/data/recipe.h"
#include "pipeline/data/text_stream.h"

namespace tessera {

struct TextDialect {
  char delimiter = ',';
  int skip_lines = 0;  // Above the header, or above the first row.
  bool has_header = false;
  // Empty if the file has no text. Otherwise a row has as many cells.
  std::vector<std::string> names;
  // Where the rows start, in the sample.
  size_t first_byte = 0;
  int64_t first_line = 1;
};

// The whole lines at the start of a file from which the following judge. Throws
// std::runtime_error if they are not text.
std::string SampleOf(TextStream& stream);

// Throws std::runtime_error, with the remedy, if the sample can be read in two ways.
TextDialect DetectDialect(const std::string& path, std::string_view sample, const Recipe& recipe);

// Judges by the columns that hold numbers. `sources` has one for each of Recipe::columns.
NumberStyle DetectNumberStyle(std::string_view sample, const TextDialect& dialect,
                              const Recipe& recipe, std::span<const ColumnSource> sources);

// What holds where no number tells. Files with semicolons often have decimal commas.
inline NumberStyle DefaultNumberStyle(char delimiter) {
  return {.mark = delimiter == ';' ? NumberStyle::kUnknownMark : '.'};
}

}  // namespace tessera
