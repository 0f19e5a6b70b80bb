#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace tessera {

enum class CellKind { kNumber, kRowNumber, kToken };

// One use that the job makes of a column. A column that is used twice has two.
struct ColumnUse {
  std::string name;
  bool may_be_list = false;
  std::string separator;  // If not empty, it splits text cells.
  std::string needed_by;  // The path from a feature, if modules lie on it.
  CellKind kind = CellKind::kNumber;
  // Its index in Recipe::lists or in Recipe::scalars.
  size_t place = 0;

  // These spare memory, by keeping only what the modules and features can tell apart.
  // If not 0, the ids only reach tables of this many rows, and unchanged.
  int64_t table_rows = 0;
  bool needs_doubles = false;  // Numbers that a module reads.
  bool keeps_gaps = false;     // Ids with weights, whose missing items hold a place.
};

// Which numbers of a column make a good row. Modules never fail, since the checks are worked back
// from the features to the cells.
struct NumberCheck {
  size_t column = 0;
  double least = std::numeric_limits<double>::lowest();
  double most = std::numeric_limits<double>::max();
  bool takes_missing = true;

  // False for NaN.
  bool Holds(double number) const { return number >= least && number <= most; }
};

// Which ids of a column make a good row, and which weights with them.
struct BagCheck {
  size_t column = 0;
  // Ids outside these miss the table. They are dropped later, or else make their row bad.
  int64_t least = std::numeric_limits<int64_t>::min();
  int64_t most = std::numeric_limits<int64_t>::max();
  bool drops = false;
  int64_t table_rows = 0;
  std::optional<NumberCheck> weights;
  bool weights_are_ages = false;
};

// How the rows of a file become typed columns. Every size_t here is an index into `columns`.
struct Recipe {
  std::vector<ColumnUse> columns;
  std::optional<size_t> label;  // Absent in rows that are only scored.
  std::optional<size_t> weight;
  // The columns that features and modules read: one number in each row, or a list.
  std::vector<size_t> scalars;
  std::vector<size_t> lists;
  // Each of those columns is in at least one check.
  std::vector<NumberCheck> number_checks;
  std::vector<BagCheck> bag_checks;
  // The names of a text file's columns. If empty, its first line has them.
  std::vector<std::string> text_header;
  // Without a label: the same for a file that lacks the label and the weight, and the columns that
  // are only copied.
  std::vector<std::string> unlabeled_text_header;
  std::vector<size_t> kept;
};

}  // namespace tessera
