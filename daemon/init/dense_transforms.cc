#include "daemon/init/dense_transforms.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "daemon/init/value_counts.h"

namespace tessera {
namespace {

// In standard deviations.
constexpr double kFarOut = 8;
constexpr double kFarFromZero = 3;
constexpr double kTailShare = 0.002;
constexpr double kLongTailSkew = 2;
constexpr double kSmallestStd = 1e-30;
constexpr int kDigits = 3;

struct Moments {
  double mean = 0;
  double std = 0;
  double skew = 0;
};

Moments MomentsOf(std::span<const double> numbers) {
  const auto count = static_cast<double>(numbers.size());
  Moments moments;
  for (const double number : numbers) {
    moments.mean += number / count;
  }
  double second = 0;
  double third = 0;
  for (const double number : numbers) {
    const double distance = number - moments.mean;
    second += distance * distance / count;
    third += distance * distance * distance / count;
  }
  moments.std = std::max(std::sqrt(second), kSmallestStd);
  moments.skew = third / std::pow(moments.std, 3);
  return moments;
}

// Counts, prices and the like. A small negative number among them usually stands for "none".
bool HasLongTail(std::span<const double> sorted) {
  const Moments moments = MomentsOf(sorted);
  return moments.skew > kLongTailSkew && sorted.back() > 1 && sorted.front() >= -moments.std / 10 &&
         QuantileOf(sorted, 0.25) >= 0;
}

void ClampOutliers(std::vector<double>& sorted, v1::FeatureSpec& feature) {
  const double low = QuantileOf(sorted, kTailShare);
  const double high = QuantileOf(sorted, 1 - kTailShare);
  if (low == high) return;
  std::vector<double> clamped = sorted;
  for (double& number : clamped) {
    number = std::clamp(number, low, high);
  }
  const Moments moments = MomentsOf(clamped);
  const double farthest = std::max(moments.mean - sorted.front(), sorted.back() - moments.mean);
  if (farthest < kFarOut * moments.std) return;
  v1::Transform::Clamp& clamp = *feature.add_transforms()->mutable_clamp();
  clamp.set_min(RoundLike(low, moments.std, kDigits));
  clamp.set_max(RoundLike(high, moments.std, kDigits));
  sorted = clamped;
}

}  // namespace

double RoundLike(double number, double size, int digits) {
  const int exponent = static_cast<int>(std::floor(std::log10(size))) - digits + 1;
  // Through text, which gives the double that prints shortest.
  const double units = std::round(number / std::pow(10.0, exponent));
  return units == 0 ? 0 : std::stod(fmt::format("{:.0f}e{}", units, exponent));
}

void AddDenseTransforms(std::span<const double> sorted, bool has_missing,
                        v1::FeatureSpec& feature) {
  if (std::ranges::all_of(sorted, [](double number) { return number == 0 || number == 1; })) return;
  std::vector<double> numbers(sorted.begin(), sorted.end());
  const bool takes_log = HasLongTail(sorted);
  // An empty cell would be 0, which suits a count but is an outlier among years.
  const Moments plain = MomentsOf(sorted);
  if (std::abs(plain.mean) > kFarFromZero * plain.std || (has_missing && !takes_log)) {
    const double median = RoundLike(QuantileOf(sorted, 0.5), plain.std, kDigits);
    feature.add_transforms()->mutable_fill_missing()->set_value(fmt::format("{}", median));
  }
  if (takes_log) {
    feature.add_transforms()->mutable_log1p();
    for (double& number : numbers) {
      number = std::log1p(std::max(number, 0.0));
    }
  }
  ClampOutliers(numbers, feature);
  const Moments moments = MomentsOf(numbers);
  v1::Transform::Standardize& standardize = *feature.add_transforms()->mutable_standardize();
  standardize.set_mean(RoundLike(moments.mean, moments.std, kDigits));
  standardize.set_std(RoundLike(moments.std, moments.std, kDigits));
}

}  // namespace tessera
