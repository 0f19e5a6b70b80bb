#pragma once

// The arithmetic of the job file's transforms.

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

namespace tessera {

struct Log1p {};

struct Standardize {
  double mean = 0;
  double deviation = 1;
};

using NumberTransform = std::variant<Log1p, Standardize>;

// Positive infinity stays infinite.
void Apply(const NumberTransform& transform, std::span<double> numbers);

// The row of an id in a table of `rows`: XXH3-64 of its text, less a whole number's trailing ".0".
int64_t HashToRow(std::string_view text, int64_t rows);

}  // namespace tessera
