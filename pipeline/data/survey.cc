#include "pipeline/data/survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "kernels/random.h"
#include "pipeline/data/cell_rules.h"
#include "pipeline/data/column_names.h"
#include "pipeline/data/file_formats.h"
#include "pipeline/data/survey_columns.h"
#include "pipeline/data/text_dialect.h"

namespace tessera {
namespace {

// More are read only if these have too few rows.
constexpr int64_t kSampledBlocks = 48;
constexpr int64_t kMostSampledCells = 5'000'000;

struct SampledBlock {
  const DataFile* file = nullptr;
  size_t block = 0;
  int64_t rows = 0;
};

// One row of each of `count` equal stretches, at a random place, lest a pattern in the data hide.
std::vector<RowRange> SpreadRows(int64_t rows, int64_t count) {
  std::vector<RowRange> ranges;
  for (int64_t index = 0; index < count; ++index) {
    const RowRange stretch = PartOf(rows, index, count);
    const auto place = static_cast<int64_t>(DeriveKey(rows, index) % stretch.size());
    if (ranges.empty() || ranges.back().end != stretch.begin + place) {
      ranges.push_back({stretch.begin + place, stretch.begin + place});
    }
    ++ranges.back().end;
  }
  return ranges;
}

std::vector<SampledBlock> SpreadBlocks(const std::vector<SampledBlock>& all, int64_t rows,
                                       int64_t sample_rows) {
  const int64_t size = std::ssize(all);
  const int64_t enough = (size * std::min(rows, sample_rows) + rows - 1) / rows;
  const int64_t count = std::min(size, std::max(kSampledBlocks, enough));
  std::vector<SampledBlock> chosen;
  chosen.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    chosen.push_back(all[count == 1 ? 0 : index * (size - 1) / (count - 1)]);
  }
  return chosen;
}

void AppendItems(const Cells& cells, SurveyedColumn& column) {
  std::vector<double> numbers;
  ToNumbers(cells, numbers);
  for (size_t row = 0; row < cells.rows; ++row) {
    for (size_t item = cells.FirstItem(row); item < cells.FirstItem(row + 1); ++item) {
      if (std::string text = IdTextOf(cells, item); !text.empty()) {
        column.texts.push_back(std::move(text));
        column.numbers.push_back(numbers[cells.ValueIndex(item)]);
      }
    }
    column.offsets.push_back(std::ssize(column.texts));
  }
  column.na_cells += std::ranges::count(cells.flaws, Fault::kIdOrMissing, &RowFlaw::fault);
}

// Whether the numbers of a column would be others, if no column showed the decimal mark.
bool NeedsDecimal(const SurveyedColumn& column, char delimiter) {
  const auto is_none = [](double number) { return std::isinf(number); };
  if (column.type != SurveyedColumn::Type::kText || std::ranges::any_of(column.numbers, is_none)) {
    return false;
  }
  return std::ranges::any_of(column.texts, [&](const std::string& text) {
    return is_none(ParseNumber(text, DefaultNumberStyle(delimiter)));
  });
}

// `usable` has one for each of the recipe's columns.
void Sample(const SampledBlock& block, int64_t count, std::span<SurveyedColumn* const> usable,
            DataSurvey& survey) {
  VisitRows(*block.file, block.block, SpreadRows(block.rows, count), [&](Selection& selection) {
    Cells cells;
    for (size_t column = 0; column < usable.size(); ++column) {
      selection.Read(column, cells);
      AppendItems(cells, *usable[column]);
      if (survey.text && cells.style.mark == ',') {
        survey.text->decimal = ',';
      }
    }
    survey.ragged_rows += std::ssize(selection.flaws());
  });
  survey.sampled_rows += count;
}

}  // namespace

DataSurvey SurveyData(const SurveyRequest& request) {
  Recipe recipe = {.text = {.header = request.columns,
                            .delimiter = request.delimiter,
                            .decimal = request.decimal,
                            .skip_lines = request.skip_lines}};
  DataSurvey survey = SurveyColumns(request, recipe.text);
  std::vector<SurveyedColumn*> usable;
  for (SurveyedColumn& column : survey.columns) {
    if (column.type != SurveyedColumn::Type::kUnusable) {
      usable.push_back(&column);
      recipe.columns.push_back(
          {.name = column.name, .may_be_list = true, .kind = CellKind::kSurveyed});
    }
  }

  Spool spool;
  const auto files = IndexFiles(request.entries, AllowedRoots(), recipe, ReadLimits(), spool);
  survey.files = std::ssize(files);
  std::vector<SampledBlock> blocks;
  for (const std::unique_ptr<DataFile>& file : files) {
    size_t block = 0;
    for (const BlockSize& size : file->Blocks()) {
      blocks.push_back({file.get(), block++, size.rows});
      survey.rows += size.rows;
    }
  }
  if (survey.rows == 0) {
    throw std::runtime_error(
        fmt::format("there are no rows in {}.", fmt::join(request.entries, ", ")));
  }

  const int64_t sample_rows =
      std::min(request.sample_rows, kMostSampledCells / std::max<int64_t>(1, std::ssize(usable)));
  blocks = SpreadBlocks(blocks, survey.rows, sample_rows);
  int64_t reachable = 0;
  for (const SampledBlock& block : blocks) {
    reachable += block.rows;
  }
  const int64_t wanted = std::min(reachable, sample_rows);
  int64_t passed = 0;
  for (const SampledBlock& block : blocks) {
    passed += block.rows;
    if (const int64_t count = passed * wanted / reachable - survey.sampled_rows; count > 0) {
      Sample(block, count, usable, survey);
    }
  }
  if (survey.text) {
    survey.text->needs_decimal = std::ranges::any_of(survey.columns, [&](const auto& column) {
      return NeedsDecimal(column, survey.text->delimiter);
    });
  }
  return survey;
}

bool NamesColumn(const std::string& wanted, const std::string& name) {
  return IsSameName(wanted, name);
}

}  // namespace tessera
