#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/data/transforms.h"

namespace tessera {

// One use that the job makes of a column. A column that is used twice has two.
struct ColumnUse {
  std::string name;
  bool may_be_list = false;
  std::string separator;  // If not empty, it splits text cells.
};

struct DenseRecipe {
  size_t column = 0;
  std::vector<NumberTransform> transforms;
};

enum class OutOfRange { kError, kDrop, kWrap };

struct IdRule {
  int64_t table_rows = 0;
  bool hash = false;
  OutOfRange out_of_range = OutOfRange::kError;
};

struct SparseRecipe {
  size_t column = 0;
  std::optional<size_t> weights;
  IdRule rule;
};

// How the rows of a file become samples. Every size_t here is an index into `columns`.
struct Recipe {
  std::vector<ColumnUse> columns;
  size_t label = 0;
  std::optional<size_t> weight;
  std::vector<DenseRecipe> dense;
  std::vector<SparseRecipe> sparse;
  std::vector<std::string> keys;  // One for each of `sparse`.
  // The names of a text file's columns. If empty, its first line has them.
  std::vector<std::string> text_header;
};

}  // namespace tessera
