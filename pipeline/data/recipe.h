#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace tessera {

enum class CellKind {
  kNumber,
  kRowNumber,
  kToken,
  kCopied,    // To predict's output.
  kSurveyed,  // It may turn out to hold numbers or ids.
};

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

// How one head gets its labels.
struct LabelRule {
  std::optional<size_t> column;  // Without one, every label is 1.
  std::optional<double> threshold;
  bool is_any_number = false;
  bool is_signed = false;  // The classes are -1 and 1, as the data has shown.
};

// Which rows are held out: those with at least a number, those with one of some tokens, or else a
// fraction of the column's values or, without a column, of the rows.
struct SplitRule {
  std::optional<size_t> column;
  std::optional<double> at_least;
  std::vector<int64_t> tokens;  // Sorted.
  double fraction = 0;
  uint64_t key = 0;  // Draws the fraction.
};

// What an unquoted NA is among the text ids of a text file.
enum class NaIds { kUnknown, kMissing, kText };

// What a job says about its text files. The rest is found out for each.
struct TextOptions {
  std::vector<std::string> header;  // For files without one.
  std::optional<char> delimiter;
  std::optional<char> decimal;
  std::optional<int> skip_lines;
  NaIds na_ids = NaIds::kUnknown;
  // In scoring: the columns of the labels and the weight, and `header` without them.
  std::vector<std::string> unread_labels;
  std::vector<std::string> unlabeled_header;
};

// How the rows of a file become typed columns. Every size_t here is an index into `columns`.
struct Recipe {
  bool is_scoring = false;  // Then only features are read, and `kept`.
  std::vector<ColumnUse> columns;
  std::vector<LabelRule> labels;  // One for each head.
  std::optional<size_t> weight;
  std::optional<size_t> group;
  std::optional<SplitRule> split;
  // The columns that features and modules read: one number in each row, or a list.
  std::vector<size_t> scalars;
  std::vector<size_t> lists;
  // Each of those columns is in at least one check.
  std::vector<NumberCheck> number_checks;
  std::vector<BagCheck> bag_checks;
  std::vector<size_t> kept;
  TextOptions text;
};

}  // namespace tessera
