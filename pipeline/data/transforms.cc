#include "pipeline/data/transforms.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

namespace tessera {
namespace {

void ApplyKind(const Log1p& /*transform*/, std::span<double> numbers) {
  // From here on, log(1 + x) is exact far beyond a float's digits, and much the faster.
  constexpr double kLogSuffices = 1e-4;
  for (double& number : numbers) {
    number = number >= kLogSuffices ? std::log(1 + number) : std::log1p(std::max(number, 0.0));
  }
}

void ApplyKind(const Standardize& transform, std::span<double> numbers) {
  for (double& number : numbers) {
    number = (number - transform.mean) / transform.deviation;
  }
}

bool IsInteger(std::string_view text) {
  if (text.starts_with('-')) {
    text.remove_prefix(1);
  }
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

void Apply(const NumberTransform& transform, std::span<double> numbers) {
  std::visit([&](const auto& kind) { ApplyKind(kind, numbers); }, transform);
}

int64_t HashToRow(std::string_view text, int64_t rows) {
  if (text.ends_with(".0") && IsInteger(text.substr(0, text.size() - 2))) {
    text.remove_suffix(2);
  }
  return static_cast<int64_t>(XXH3_64bits(text.data(), text.size()) % static_cast<uint64_t>(rows));
}

}  // namespace tessera
