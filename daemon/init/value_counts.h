#pragma once

// Plain facts about a sampled column, and what they say about all of the data.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/data/survey.h"

namespace tessera {

struct ValueCounts {
  int64_t items = 0;
  int64_t distinct = 0;
  int64_t seen_once = 0;

  // About how many values there are in data that is `scale` times as large.
  double DistinctAt(double scale) const;
  // About what share of its items have a value that another item has too. It may exceed 1.
  double RepeatedShareAt(double scale) const;
};

// The column's items, each cut at `separator` unless that is empty.
ValueCounts CountValues(const SurveyedColumn& column, std::string_view separator = {});
// The most items that one row then has.
int64_t LongestList(const SurveyedColumn& column, std::string_view separator);

// For one of SurveyedColumn::numbers.
bool IsNoNumber(double number);
// The text of the first such item, which must exist.
const std::string& FirstNonNumber(const SurveyedColumn& column);

// The finite ones, rising.
std::vector<double> SortedNumbers(const SurveyedColumn& column);
// Each row's first, or NaN if it has no item.
std::vector<double> NumbersByRow(const SurveyedColumn& column);
// `sorted` is not empty, and `share` is from 0 to 1.
double QuantileOf(std::span<const double> sorted, double share);
// Rising values that cut `sorted` into at most `parts` parts of like size. Each begins a part.
std::vector<double> CutsOf(std::span<const double> sorted, int parts);

}  // namespace tessera
