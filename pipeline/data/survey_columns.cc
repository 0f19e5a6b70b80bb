#include "pipeline/data/survey_columns.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "pipeline/data/column_names.h"
#include "pipeline/data/file_formats.h"
#include "pipeline/data/file_list.h"
#include "pipeline/data/parquet_file.h"
#include "pipeline/data/text_dialect.h"

namespace tessera {
namespace {

using Columns = std::vector<SurveyedColumn>;

void MakeUnusable(SurveyedColumn& column, const std::string& why) {
  if (column.type != StoredType::kUnusable) {
    column.type = StoredType::kUnusable;
    column.why_unusable = why;
  }
}

// Prefers the very spelling, as a job does.
const SurveyedColumn* Find(const Columns& columns, const std::string& name) {
  auto found = std::ranges::find(columns, name, &SurveyedColumn::name);
  if (found == columns.end()) {
    found = std::ranges::find_if(
        columns, [&](const SurveyedColumn& column) { return IsSameName(column.name, name); });
  }
  return found == columns.end() ? nullptr : &*found;
}

std::vector<FileColumn> ListTextColumns(const std::string& path, const InputFile& input,
                                        const Recipe& recipe, DataSurvey& survey) {
  TextStream stream(input);
  const TextDialect dialect = DetectDialect(path, SampleOf(stream), recipe);
  std::vector<FileColumn> columns;
  bool has_numeral = false;
  bool has_known = false;
  for (const std::string& name : dialect.names) {
    columns.push_back({.name = name});
    has_numeral = has_numeral || ParseWithMark(name, '.') || ParseWithMark(name, ',');
    has_known = has_known || (!recipe.columns.empty() && IsSameName(recipe.columns[0].name, name));
  }
  if (!survey.text && !columns.empty()) {
    survey.text = {.delimiter = dialect.delimiter,
                   .skip_lines = dialect.skip_lines,
                   .seems_to_lack_header = dialect.has_header && has_numeral && !has_known};
  }
  return columns;
}

// None for a file that is empty.
Columns ColumnsOf(const std::string& path, const Recipe& recipe, DataSurvey& survey) {
  const InputFile input(path);
  const std::vector<FileColumn> own = IsParquet(path, input)
                                          ? ListParquetColumns(path)
                                          : ListTextColumns(path, input, recipe, survey);
  Columns columns;
  for (const FileColumn& column : own) {
    columns.push_back({.name = std::string(Trimmed(column.name)),
                       .type = column.type,
                       .is_list = column.is_list,
                       .why_unusable = column.why_unusable});
  }
  for (SurveyedColumn& column : columns) {
    if (column.name.empty()) {
      MakeUnusable(column, "has no name");
    } else if (!IsValidUtf8(column.name)) {
      MakeUnusable(column, "has a name that is not UTF-8");
    } else if (std::ranges::count(columns, column.name, &SurveyedColumn::name) > 1) {
      MakeUnusable(column, "shares its name with another column");
    }
  }
  for (const PartitionFolder& partition : PartitionsOf(path)) {
    if (!own.empty() && Find(columns, partition.key) == nullptr) {
      columns.push_back({.name = partition.key, .is_partition = true});
    }
  }
  return columns;
}

void Merge(const Columns& of_file, const std::string& path, Columns& columns) {
  for (SurveyedColumn& column : columns) {
    const SurveyedColumn* other = Find(of_file, column.name);
    if (other == nullptr) {
      MakeUnusable(column, "is missing from " + path);
    } else if (other->type == StoredType::kUnusable) {
      MakeUnusable(column, other->why_unusable);
    } else {
      column.type = std::max(column.type, other->type);
      column.is_list = column.is_list || other->is_list;
    }
  }
}

void AddExtraColumns(const Columns& of_file, const std::string& first_path, Columns& columns) {
  for (const SurveyedColumn& other : of_file) {
    if (Find(columns, other.name) == nullptr) {
      MakeUnusable(columns.emplace_back(other), "is missing from " + first_path);
    }
  }
}

}  // namespace

DataSurvey SurveyColumns(const SurveyRequest& request, const TextOptions& options) {
  Recipe recipe = {.text = options};
  for (const std::string& name : request.columns) {
    recipe.columns.push_back({.name = name});
  }
  if (request.columns.empty() && !request.known_column.empty()) {
    recipe.columns.push_back({.name = request.known_column});
  }
  DataSurvey survey;
  std::string first_path;
  for (const std::string& entry : request.entries) {
    for (const std::string& path : ListFiles(entry)) {
      Columns of_file;
      try {
        of_file = ColumnsOf(path, recipe, survey);
      } catch (const std::exception&) {
        RethrowWithPath(path);
      }
      if (survey.columns.empty()) {
        survey.columns = std::move(of_file);
        first_path = path;
      } else if (!of_file.empty()) {
        Merge(of_file, path, survey.columns);
        // Cells of first rows are no names to collect.
        if (!survey.text || !survey.text->seems_to_lack_header) {
          AddExtraColumns(of_file, first_path, survey.columns);
        }
      }
    }
  }
  return survey;
}

}  // namespace tessera
