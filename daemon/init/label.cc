#include "daemon/init/label.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>

#include "daemon/init/value_counts.h"

namespace tessera {
namespace {

// So few cells of another kind are slips, and more are a column of another kind.
constexpr double kLargestShareOfSlips = 0.01;

[[noreturn]] void Refuse(const SurveyedColumn& column, const std::string& cause_and_remedy) {
  throw std::invalid_argument(
      fmt::format("--label: column \"{}\" {}", column.name, cause_and_remedy));
}

// The value at which the two classes come closest in size. `sorted` has two values or more.
double EvenThreshold(const std::vector<double>& sorted) {
  const auto middle = sorted.begin() + std::ssize(sorted) / 2;
  const auto [first, past] = std::ranges::equal_range(sorted, *middle);
  if (past == sorted.end()) return *first;
  return first == sorted.begin() || past - middle < middle - first ? *past : *first;
}

void CheckCells(const SurveyedColumn& column, const std::vector<double>& sorted) {
  if (column.type == SurveyedColumn::Type::kUnusable) {
    Refuse(column, column.why_unusable + ". Name another.");
  }
  if (column.is_list) Refuse(column, "holds lists, but a label is one value. Name another.");
  const auto others = static_cast<double>(std::ranges::count_if(column.numbers, IsNoNumber));
  if (others > kLargestShareOfSlips * static_cast<double>(column.numbers.size())) {
    Refuse(column, fmt::format("holds \"{}\", but a label is a number, true/false or yes/no. Name "
                               "another, or give --decimal if that is a number.",
                               FirstNonNumber(column)));
  }
  if (sorted.empty()) Refuse(column, "is empty. Name another.");
}

// NaN for what is no label.
double LabelOf(double number, std::optional<double> threshold) {
  constexpr double kBad = std::numeric_limits<double>::quiet_NaN();
  if (!std::isfinite(number)) return kBad;
  if (threshold) return number >= *threshold ? 1 : 0;
  if (number == -1) return 0;
  return number >= 0 && number <= 1 ? number : kBad;
}

void CheckValues(const SurveyedColumn& column, const std::vector<double>& sorted,
                 std::optional<double> threshold, bool is_whole_data) {
  if (threshold && !std::isfinite(*threshold)) {
    throw std::invalid_argument("--threshold: it is not finite. Give an ordinary number.");
  }
  const double least = sorted.front();
  const double most = sorted.back();
  // A sample may miss all of a rare class.
  if (least == most && (is_whole_data || std::isnan(LabelOf(least, threshold)))) {
    Refuse(column, fmt::format("is always {}, so there is nothing to learn. Name another.", least));
  }
  if (least == most) return;
  const std::string remedy = fmt::format(
      "With --threshold {0}, for instance, the label is 1 from {0} up.", EvenThreshold(sorted));
  if (threshold) {
    if (*threshold > least && (*threshold <= most || !is_whole_data)) return;
    Refuse(column, fmt::format("runs from {} to {}, so --threshold {} gives all rows one label. {}",
                               least, most, *threshold, remedy));
  }
  const bool is_signs = std::ranges::all_of(sorted, [](double x) { return std::abs(x) == 1; });
  if (is_signs || (least >= 0 && most <= 1)) return;
  Refuse(column, fmt::format("runs from {} to {}, but a label lies from 0 to 1, or is -1 or 1. Say "
                             "which values count as 1. {}",
                             least, most, remedy));
}

}  // namespace

std::vector<double> SampledLabels(const SurveyedColumn& column, std::optional<double> threshold,
                                  bool is_whole_data) {
  const std::vector<double> sorted = SortedNumbers(column);
  CheckCells(column, sorted);
  CheckValues(column, sorted, threshold, is_whole_data);
  std::vector<double> labels = NumbersByRow(column);
  for (double& label : labels) {
    label = LabelOf(label, threshold);
  }
  return labels;
}

}  // namespace tessera
