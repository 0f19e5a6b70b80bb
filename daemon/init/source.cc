#include "daemon/init/source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <span>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/input_paths.h"
#include "daemon/spec/names.h"
#include "daemon/spec/normalize.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostNamesListed = 12;

// A folder with `train` beside `test` must not be trained on as a whole.
bool SplitByNames(v1::DataSpec& data) {
  std::error_code error;
  if (data.train_size() != 1 || !fs::is_directory(data.train(0), error)) return false;
  std::map<std::string, std::vector<std::string>> by_stem;
  for (const fs::directory_entry& entry : fs::directory_iterator(data.train(0), error)) {
    const std::string name = entry.path().filename();
    by_stem[LowerCase(name.substr(0, name.find('.')))].push_back(entry.path());
  }
  if (by_stem["train"].size() != 1) return false;
  for (const char* stem : {"eval", "validation", "valid", "val", "dev", "test"}) {
    if (by_stem[stem].size() != 1) continue;
    data.set_train(0, by_stem["train"].front());
    if (data.eval().empty()) data.add_eval(by_stem[stem].front());
    return true;
  }
  return false;
}

v1::DataSpec::Text TextOf(const InitOptions& options) {
  v1::DataSpec::Text text;
  text.set_delimiter(options.delimiter);
  text.set_decimal(options.decimal);
  if (options.skip_lines) text.set_skip_lines(*options.skip_lines);
  NormalizeText(text);
  return text;
}

v1::DataSpec DataOf(const InitOptions& options) {
  v1::JobSpec job;
  v1::DataSpec& data = *job.mutable_data();
  data.mutable_train()->Assign(options.data.begin(), options.data.end());
  data.mutable_eval()->Assign(options.eval.begin(), options.eval.end());
  data.mutable_columns()->Assign(options.columns.begin(), options.columns.end());
  if (const v1::DataSpec::Text text = TextOf(options); text.ByteSizeLong() > 0) {
    *data.mutable_text() = text;
  }
  // The job file may be saved anywhere.
  MakePathsAbsolute(job, fs::current_path());
  return data;
}

// A word that the user knows is a name, but a number may well be a cell of some row.
bool IsWord(const std::string& label) {
  return label.find_first_not_of("0123456789.-") != std::string::npos;
}

DataSurvey SurveyOf(const google::protobuf::RepeatedPtrField<std::string>& entries,
                    const v1::DataSpec& data, const std::string& label) {
  SurveyRequest request = {.entries = {entries.begin(), entries.end()},
                           .known_column = IsWord(label) ? label : ""};
  for (const std::string& names : data.columns()) {
    const std::vector<std::string> expanded = ExpandRange(names, "data.columns");
    request.columns.insert(request.columns.end(), expanded.begin(), expanded.end());
  }
  const v1::DataSpec::Text& text = data.text();
  if (!text.delimiter().empty()) request.delimiter = text.delimiter().front();
  if (!text.decimal().empty()) request.decimal = text.decimal().front();
  if (text.has_skip_lines()) request.skip_lines = text.skip_lines();
  return SurveyData(request);
}

// The very name, or else one that the reader would take for it.
const SurveyedColumn* ColumnNamed(const DataSurvey& survey, const std::string& name) {
  auto column = std::ranges::find(survey.columns, name, &SurveyedColumn::name);
  if (column == survey.columns.end()) {
    column = std::ranges::find_if(survey.columns, [&name](const SurveyedColumn& candidate) {
      return NamesColumn(name, candidate.name);
    });
  }
  return column == survey.columns.end() ? nullptr : &*column;
}

bool LacksHeader(const DataSurvey& survey, const std::string& label) {
  if (!survey.text || !survey.text->seems_to_lack_header) return false;
  if (IsWord(label)) return ColumnNamed(survey, label) == nullptr;
  // pandas names columns by their places.
  for (size_t place = 0; place < survey.columns.size(); ++place) {
    if (survey.columns[place].name != std::to_string(place)) return true;
  }
  return false;
}

// A contest's test file has no labels, and a user who names such a file is told.
void SurveyEval(const InitOptions& options, SurveyedSource& source) {
  DataSurvey survey = SurveyOf(source.data.eval(), source.data, options.label);
  const SurveyedColumn* label = ColumnNamed(survey, options.label);
  if (label != nullptr && !label->texts.empty()) {
    source.eval_survey = std::move(survey);
  } else if (options.eval.empty()) {
    source.data.clear_eval();
  } else {
    throw std::invalid_argument(fmt::format(
        "--eval: that data has no labels in \"{}\". Leave the flag out for a split of DATA.",
        options.label));
  }
}

}  // namespace

bool SurveyedSource::EvalLacks(const std::string& name) const {
  return eval_survey && ColumnNamed(*eval_survey, name) == nullptr;
}

const SurveyedColumn& SurveyedSource::Column(const std::string& name, const char* flag) const {
  if (const SurveyedColumn* column = ColumnNamed(survey, name)) return *column;
  if (has_made_up_names) {
    throw std::invalid_argument(fmt::format(
        "{0}: there is no column \"{1}\". The data seems to have no header, so its columns go by "
        "their places, {2}. Use those, as in {0} c1, or name them all, as in --columns "
        "{1},x1..x{3}.",
        flag, name, data.columns(0), survey.columns.size() - 1));
  }
  std::vector<std::string> names;
  names.reserve(survey.columns.size());
  for (const SurveyedColumn& column : survey.columns) {
    names.push_back(column.name);
  }
  const size_t listed = std::min(names.size(), kMostNamesListed);
  throw std::invalid_argument(fmt::format(
      R"({}: there is no column "{}". Did you mean "{}"? The columns are {}{}.{})", flag, name,
      NearestName(name, names), fmt::join(std::span(names).first(listed), ", "),
      listed < names.size() ? fmt::format(" and {} more", names.size() - listed) : "",
      survey.text && data.columns().empty() ? " If the file has no header, give --columns." : ""));
}

SurveyedSource SurveySource(const InitOptions& options) {
  SurveyedSource source = {.data = DataOf(options)};
  source.is_split_by_names = SplitByNames(source.data);
  v1::JobSpec job;
  *job.mutable_data() = source.data;
  CheckInputsExist(job);
  source.survey = SurveyOf(source.data.train(), source.data, options.label);
  if (LacksHeader(source.survey, options.label)) {
    source.has_made_up_names = true;
    source.data.add_columns(fmt::format(
        "c1..c{}",
        std::ranges::count(source.survey.columns, false, &SurveyedColumn::is_partition)));
    source.survey = SurveyOf(source.data.train(), source.data, options.label);
  }
  if (source.survey.text && source.survey.text->needs_decimal) {
    source.data.mutable_text()->set_decimal(std::string(1, source.survey.text->decimal));
  }
  if (!source.data.eval().empty() && ColumnNamed(source.survey, options.label) != nullptr) {
    SurveyEval(options, source);
  }
  return source;
}

}  // namespace tessera
