// Which mark a text file's numbers have between their whole part and their fraction.

#include <algorithm>
#include <cmath>
#include <optional>

#include "pipeline/data/text_cells.h"
#include "pipeline/data/text_dialect.h"

namespace tessera {
namespace {

// Counts the numbers that can be read with only one of the marks.
struct MarkVotes {
  int64_t points = 0;
  int64_t commas = 0;
  bool has_groups = false;
  bool has_other_text = false;

  void Add(std::string_view text) {
    const bool has_point = text.find('.') != std::string_view::npos;
    const bool has_comma = text.find(',') != std::string_view::npos;
    if (!has_point && !has_comma) {
      has_other_text = has_other_text || std::isinf(ParseNumber(text, {}));
      return;
    }
    const bool takes_point = ParseWithMark(Trimmed(text), '.').has_value();
    const bool takes_comma = ParseWithMark(Trimmed(text), ',').has_value();
    if (takes_point == takes_comma) {
      has_other_text = has_other_text || !takes_point;
      return;
    }
    ++(takes_point ? points : commas);
    has_groups = has_groups || (takes_point ? has_comma : has_point);
  }

  void AddList(std::string_view text, std::string_view separator) {
    while (!separator.empty() && text.find(separator) != std::string_view::npos) {
      Add(text.substr(0, text.find(separator)));
      text.remove_prefix(text.find(separator) + separator.size());
    }
    Add(text);
  }
};

// One for each of Recipe::columns.
std::vector<MarkVotes> CountVotes(std::string_view rows, const TextDialect& dialect,
                                  const Recipe& recipe, std::span<const ColumnSource> sources) {
  std::vector<MarkVotes> votes(sources.size());
  CellSplitter splitter(dialect.delimiter);
  for (; !rows.empty(); rows.remove_prefix(splitter.row_size())) {
    const std::span<const TextCell> cells = splitter.Split(rows);
    for (size_t column = 0; column < sources.size() && cells.size() == dialect.names.size();
         ++column) {
      const ColumnUse& use = recipe.columns[column];
      if (sources[column].field &&
          (use.kind == CellKind::kNumber || use.kind == CellKind::kSurveyed)) {
        votes[column].AddList(cells[*sources[column].field].text(), use.separator);
      }
    }
  }
  return votes;
}

}  // namespace

NumberStyle DetectNumberStyle(std::string_view sample, const TextDialect& dialect,
                              const Recipe& recipe, std::span<const ColumnSource> sources) {
  const std::optional<char> stated = recipe.text.decimal;
  if (stated && !recipe.is_scoring) {
    return {.mark = *stated, .groups = true};
  }
  const std::vector<MarkVotes> votes =
      CountVotes(sample.substr(dialect.first_byte), dialect, recipe, sources);
  MarkVotes all;
  for (size_t column = 0; column < votes.size(); ++column) {
    if (recipe.columns[column].kind == CellKind::kNumber || !votes[column].has_other_text) {
      all.points += votes[column].points;
      all.commas += votes[column].commas;
      all.has_groups = all.has_groups || votes[column].has_groups;
    }
  }
  // A file to be scored may be written otherwise than the job's, and a plain CSV file likely is.
  if (stated && (*stated == ',' ? all.points : all.commas) == 0) {
    return {.mark = *stated, .groups = *stated != dialect.delimiter || all.commas > 0};
  }
  if (all.points + all.commas == 0) {
    return DefaultNumberStyle(dialect.delimiter);
  }
  const char mark = all.commas > all.points ? ',' : '.';
  // Spreadsheets, which group digits, pair the delimiter with the mark in this way.
  const bool is_usual_pair = dialect.delimiter == (mark == ',' ? ';' : ',');
  const bool is_unanimous = std::min(all.points, all.commas) == 0;
  return {.mark = mark, .groups = is_unanimous && (all.has_groups || is_usual_pair)};
}

}  // namespace tessera
