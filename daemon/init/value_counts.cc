#include "daemon/init/value_counts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

namespace tessera {
namespace {

template <typename Visit>
void ForEachPart(std::string_view text, std::string_view separator, Visit visit) {
  while (!text.empty()) {
    const size_t end = separator.empty() ? std::string_view::npos : text.find(separator);
    if (end > 0) visit(text.substr(0, end));
    if (end == std::string_view::npos) return;
    text.remove_prefix(end + separator.size());
  }
}

}  // namespace

double ValueCounts::DistinctAt(double scale) const {
  if (distinct == 0) return 0;
  // Heaps' law, whose exponent at the sample's size is the share of values that were seen once.
  const auto seen = static_cast<double>(distinct);
  return seen * std::pow(scale, static_cast<double>(seen_once) / seen);
}

double ValueCounts::RepeatedShareAt(double scale) const {
  if (items == 0) return 0;
  // While repeats are rare, an item's chance to meet its like grows with the data.
  return scale * static_cast<double>(items - seen_once) / static_cast<double>(items);
}

ValueCounts CountValues(const SurveyedColumn& column, std::string_view separator) {
  std::unordered_map<std::string_view, int64_t> counts;
  for (const std::string& text : column.texts) {
    ForEachPart(text, separator, [&counts](std::string_view part) { ++counts[part]; });
  }
  ValueCounts result = {.distinct = std::ssize(counts)};
  for (const auto& [value, count] : counts) {
    result.items += count;
    if (count == 1) ++result.seen_once;
  }
  return result;
}

int64_t LongestList(const SurveyedColumn& column, std::string_view separator) {
  int64_t longest = 0;
  for (size_t row = 0; row + 1 < column.offsets.size(); ++row) {
    int64_t length = 0;
    for (int64_t item = column.offsets[row]; item < column.offsets[row + 1]; ++item) {
      ForEachPart(column.texts[item], separator, [&length](std::string_view) { ++length; });
    }
    longest = std::max(longest, length);
  }
  return longest;
}

bool IsNoNumber(double number) {
  return std::isinf(number);
}

const std::string& FirstNonNumber(const SurveyedColumn& column) {
  return column.texts.at(std::ranges::find_if(column.numbers, IsNoNumber) - column.numbers.begin());
}

std::vector<double> SortedNumbers(const SurveyedColumn& column) {
  std::vector<double> sorted = column.numbers;
  std::erase_if(sorted, [](double number) { return !std::isfinite(number); });
  std::ranges::sort(sorted);
  return sorted;
}

std::vector<double> NumbersByRow(const SurveyedColumn& column) {
  std::vector<double> numbers(column.offsets.size() - 1, std::numeric_limits<double>::quiet_NaN());
  for (size_t row = 0; row < numbers.size(); ++row) {
    const int64_t item = column.offsets[row];
    if (item < column.offsets[row + 1]) numbers[row] = column.numbers[item];
  }
  return numbers;
}

double QuantileOf(std::span<const double> sorted, double share) {
  return sorted[std::llround(share * static_cast<double>(sorted.size() - 1))];
}

std::vector<double> CutsOf(std::span<const double> sorted, int parts) {
  std::vector<double> cuts;
  for (int part = 1; part < parts; ++part) {
    const double quantile = QuantileOf(sorted, static_cast<double>(part) / parts);
    // Above it, so that a value that fills many parts still gets one to itself.
    auto next = std::ranges::upper_bound(sorted, quantile);
    if (next == sorted.end()) next = std::ranges::lower_bound(sorted, quantile);
    if (*next > (cuts.empty() ? sorted.front() : cuts.back())) cuts.push_back(*next);
  }
  return cuts;
}

}  // namespace tessera
