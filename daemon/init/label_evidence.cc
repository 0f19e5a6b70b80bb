#include "daemon/init/label_evidence.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <random>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "daemon/init/value_counts.h"

namespace tessera {
namespace {

constexpr int64_t kFewestRanges = 4;
constexpr int64_t kMostRanges = 64;
constexpr int64_t kValuesInARange = 8;
// In standard deviations.
constexpr double kBeyondChance = 4;
constexpr double kFewestOfAClass = 20;

// Each row's group. Rows without a value are group 0.
using Groups = std::vector<int64_t>;

Groups GroupByValue(const SurveyedColumn& column) {
  std::unordered_map<std::string_view, int64_t> known;
  Groups groups(column.offsets.size() - 1);
  for (size_t row = 0; row < groups.size(); ++row) {
    const int64_t item = column.offsets[row];
    if (item == column.offsets[row + 1]) continue;
    groups[row] = known.try_emplace(column.texts[item], known.size() + 1).first->second;
  }
  return groups;
}

Groups GroupByRange(const SurveyedColumn& column, int64_t ranges) {
  const std::vector<double> cuts = CutsOf(SortedNumbers(column), static_cast<int>(ranges));
  Groups groups;
  for (const double number : NumbersByRow(column)) {
    const int64_t range = std::ranges::upper_bound(cuts, number) - cuts.begin();
    groups.push_back(std::isfinite(number) ? range + 1 : 0);
  }
  return groups;
}

// Each group's mean label. One without labels gets that of all.
std::vector<double> MeansOf(const Groups& groups, std::span<const double> labels) {
  std::vector<double> sums(std::ranges::max(groups) + 1);
  std::vector<double> counts(sums.size());
  double sum = 0;
  double count = 0;
  for (size_t row = 0; row < groups.size(); ++row) {
    if (std::isnan(labels[row])) continue;
    sums[groups[row]] += labels[row];
    ++counts[groups[row]];
    sum += labels[row];
    ++count;
  }
  for (size_t group = 0; group < sums.size(); ++group) {
    sums[group] = counts[group] > 0 ? sums[group] / counts[group] : sum / std::max(count, 1.0);
  }
  return sums;
}

// The files' order may follow the label.
std::vector<size_t> ShuffledRows(size_t count) {
  std::vector<size_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::shuffle(rows, std::mt19937());
  return rows;
}

}  // namespace

bool IdentityMatters(const SurveyedColumn& column, std::span<const double> labels) {
  const Groups values = GroupByValue(column);
  const int64_t distinct = std::ranges::max(values);
  const Groups ranges =
      GroupByRange(column, std::clamp(distinct / kValuesInARange, kFewestRanges, kMostRanges));
  const std::vector<double> expected = MeansOf(ranges, labels);
  // The surprises of two rows with one value agree by chance alone, unless the value matters. So
  // this sums their products, and the products' squares for the variance. A row is paired only with
  // the last one of its value, or a few frequent values would drown all others.
  std::vector<double> last_surprises(distinct + 1);
  double agreement = 0;
  double variance = 0;
  for (const size_t row : ShuffledRows(values.size())) {
    if (std::isnan(labels[row]) || values[row] == 0) continue;
    const double surprise = labels[row] - expected[ranges[row]];
    const double product = surprise * std::exchange(last_surprises[values[row]], surprise);
    agreement += product;
    variance += product * product;
  }
  return agreement > kBeyondChance * std::sqrt(variance);
}

double AucByItself(const SurveyedColumn& column, std::span<const double> labels) {
  const bool is_numeric = std::ranges::none_of(column.numbers, IsNoNumber);
  const Groups groups = is_numeric ? GroupByRange(column, kMostRanges) : GroupByValue(column);
  const std::vector<size_t> rows = ShuffledRows(groups.size());
  const std::span<const size_t> held_out = std::span(rows).first(rows.size() / 2);
  std::vector<double> learned(labels.begin(), labels.end());
  for (const size_t row : held_out) {
    learned[row] = std::nan("");
  }
  const std::vector<double> scores = MeansOf(groups, learned);
  std::map<double, std::array<double, 2>> classes_by_score;
  for (const size_t row : held_out) {
    if (std::isnan(labels[row])) continue;
    classes_by_score[scores[groups[row]]][0] += 1 - labels[row];
    classes_by_score[scores[groups[row]]][1] += labels[row];
  }
  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
  for (const auto& [score, classes] : classes_by_score) {
    ordered_pairs += classes[1] * (negatives + classes[0] / 2);
    negatives += classes[0];
    positives += classes[1];
  }
  if (std::min(negatives, positives) < kFewestOfAClass) return 0.5;
  return ordered_pairs / (negatives * positives);
}

}  // namespace tessera
