#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "pipeline/data/column_names.h"
#include "pipeline/data/data_file.h"
#include "pipeline/data/number_text.h"
#include "pipeline/data/recipe.h"
#include "pipeline/data/text_records.h"

namespace tessera {

// What it takes to read any row of one text file.
struct TextLayout {
  char delimiter = ',';
  size_t width = 0;
  NumberStyle style;
  std::vector<ColumnSource> sources;  // One for each of Recipe::columns.
  int64_t totals_line = 0;            // Of a last row that sums up the others, or 0.
};

// The rows `records` of `text`. The recipe and the layout must outlive the result.
std::unique_ptr<Selection> SelectTextRows(const Recipe& recipe, const TextLayout& layout,
                                          std::string text, std::span<const TextRecord> records);

}  // namespace tessera
