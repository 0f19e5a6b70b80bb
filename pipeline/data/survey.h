#pragma once

// What a set of data files holds, for those who have no job yet.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/data/stored_type.h"

namespace tessera {

struct SurveyRequest {
  std::vector<std::string> entries;  // Files, folders or globs.
  int64_t sample_rows = 100'000;     // Fewer, if they would have over five million cells.
  // A column that text files are known to have, which helps to find the header below a title.
  std::string known_column;
  // As `data.columns` and `data.text`.
  std::vector<std::string> columns;
  std::optional<char> delimiter;
  std::optional<char> decimal;
  std::optional<int> skip_lines;
};

struct SurveyedColumn {
  using Type = StoredType;

  std::string name;           // As the first file has it, less the spaces around it.
  Type type = Type::kText;    // Where files differ, the widest.
  bool is_list = false;       // In Parquet. Text cells are never split here.
  bool is_partition = false;  // From folders named `key=value`.
  // For kUnusable, which has no cells: a phrase such as "holds structs, maps or lists of lists".
  std::string why_unusable;

  // Sampled row r has the items [offsets[r], offsets[r + 1]). Null and empty items are left out,
  // and so is what stands for one in text, such as an unquoted NA.
  std::vector<int64_t> offsets = {0};
  // For each item, the text that `hash` and keyed tables take it for.
  std::vector<std::string> texts;
  // For each item, what a dense feature or a label would read: 1 or 0 for true/false and yes/no,
  // NaN if it is missing, and an infinity if it is no number or could be two.
  std::vector<double> numbers;
  // The sampled cells that were left out for saying NA or the like. If the column holds ids for
  // `hash` or a keyed table, the job has to set `data.text.na_ids`.
  int64_t na_cells = 0;
};

struct SurveyedText {
  char delimiter = ',';
  char decimal = '.';
  // Whether a job should state it, since its own columns may not be enough to tell.
  bool needs_decimal = false;
  int skip_lines = 0;
  // Without SurveyRequest::columns: the line that was taken for the header looks like a row.
  bool seems_to_lack_header = false;
};

struct DataSurvey {
  int64_t files = 0;
  int64_t rows = 0;  // Exact.
  // All rows if there are few, and otherwise spread evenly over the files, in their order. Lines
  // with too few or too many cells are counted here, and have no items in any column.
  int64_t sampled_rows = 0;
  int64_t ragged_rows = 0;
  std::optional<SurveyedText> text;     // Of the first text file.
  std::vector<SurveyedColumn> columns;  // In the first file's order, and then the partitions.
};

// Throws std::runtime_error, naming the file, if one cannot be read, and if there are no rows.
DataSurvey SurveyData(const SurveyRequest& request);

// Whether a job that says `wanted` gets the column `name`: case and spaces around do not count.
bool NamesColumn(const std::string& wanted, const std::string& name);

}  // namespace tessera
