#pragma once

// Where a file has the columns that a job names.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/data/cells.h"
#include "pipeline/data/recipe.h"

namespace tessera {

// Case and the spaces around a name do not count, and a space within is an underscore.
bool IsSameName(std::string_view left, std::string_view right);

// A folder named `key=value`, as Spark and Hive write it, without its escapes.
struct PartitionFolder {
  std::string key;
  std::string value;  // Empty for null.
};

// Those on the way to a file. Of two with one key, it has the inner one's value.
std::vector<PartitionFolder> PartitionsOf(const std::string& path);

struct ColumnSource {
  std::optional<size_t> field;  // Among the file's own columns, which come before partitions.
  std::string constant;         // Without a field, what every row has.
};

// One for each of `uses`. `names` are the file's own columns; the very spelling comes before
// others. Throws std::runtime_error if a match is in doubt, or if there is none; the message then
// has the nearest name, `remedy` and what needs the column.
std::vector<ColumnSource> FindColumns(std::span<const std::string> names, const std::string& path,
                                      std::span<const ColumnUse> uses, std::string_view remedy);

// Gives all rows the same text, which must outlive the cells. Empty text is null.
void FillWithConstant(std::string_view constant, size_t rows, Cells& cells);

}  // namespace tessera
