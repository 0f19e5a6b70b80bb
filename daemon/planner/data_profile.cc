#include "daemon/planner/data_profile.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace tessera {
namespace {

constexpr int64_t kQuantiles = 64;

}  // namespace

RowSpread::RowSpread(std::span<const int64_t> sorted, int64_t table_rows)
    : quantiles_{static_cast<double>(sorted.front()) / table_rows} {
  for (int64_t quantile = 1; quantile < kQuantiles; ++quantile) {
    const double position = static_cast<double>(quantile * std::ssize(sorted)) / kQuantiles;
    const int64_t row = sorted[static_cast<size_t>(position)];
    // A row's repeats are spread over the row's own extent.
    const auto repeats = std::ranges::equal_range(sorted, row);
    const double within = (position - (repeats.begin() - sorted.begin())) / std::ssize(repeats);
    quantiles_.push_back((row + within) / table_rows);
  }
  quantiles_.push_back((sorted.back() + 1.0) / table_rows);
}

double RowSpread::ShareBefore(double fraction) const {
  if (fraction <= quantiles_.front()) return 0;
  if (fraction >= quantiles_.back()) return 1;
  const auto above = std::ranges::upper_bound(quantiles_, fraction);
  const double within = (fraction - above[-1]) / (*above - above[-1]);
  return (above - quantiles_.begin() - 1 + within) / (std::ssize(quantiles_) - 1);
}

double IdSkew::DistinctAmong(double count, int64_t table_rows) const {
  // No skew touches more rows than an even draw from those in use does.
  const double rows = std::max(1.0, of_ids.extent() * table_rows);
  const double if_even = -std::expm1(-count / rows) * rows;
  return std::min(if_even, distinct * std::pow(count / ids, growth));
}

IdSkew SkewOf(std::vector<int64_t> ids, int64_t table_rows) {
  if (ids.size() < 2) return {};
  const auto middle = ids.begin() + std::ssize(ids) / 2;
  std::sort(ids.begin(), middle);
  std::sort(middle, ids.end());
  std::vector<int64_t> distinct;
  std::unique_copy(ids.begin(), middle, std::back_inserter(distinct));
  const double distinct_in_half = std::ssize(distinct);

  std::inplace_merge(ids.begin(), middle, ids.end());
  distinct.clear();
  std::ranges::unique_copy(ids, std::back_inserter(distinct));
  return {.ids = static_cast<double>(ids.size()),
          .distinct = static_cast<double>(distinct.size()),
          .growth = std::min(1.0, std::log2(std::ssize(distinct) / distinct_in_half)),
          .of_ids = RowSpread(ids, table_rows),
          .of_distinct = RowSpread(distinct, table_rows)};
}

}  // namespace tessera
