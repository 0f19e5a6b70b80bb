#pragma once

// The arithmetic of the preprocessing modules. None of it can fail.

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "pipeline/data/items.h"

namespace tessera {

class Vocabulary;

namespace op {

// Numbers to numbers. None ever falls as its input rises, which the checks of cells rely on.
struct Log1p {};
struct Standardize {
  double mean = 0;
  double deviation = 1;
};
struct ClampNumbers {
  double least = 0;
  double most = 0;
};
struct FillNumbers {
  double value = 0;
};

// Numbers to ids.
struct Bucketize {
  std::vector<double> boundaries;
};

// Ids to ids.
struct ClampIds {
  int64_t least = 0;
  int64_t most = 0;
};
struct FillIds {
  int64_t value = 0;
};
struct Truncate {
  int64_t max_length = 0;
  bool keeps_last = false;
};
// Row numbers become tokens.
struct Tokenize {};
struct LookUp {
  std::shared_ptr<const Vocabulary> vocabulary;
};
// Removes the places that missing ids held.
struct CloseGaps {};

}  // namespace op

using ItemOperation =
    std::variant<op::Log1p, op::Standardize, op::ClampNumbers, op::FillNumbers, op::Bucketize,
                 op::ClampIds, op::FillIds, op::Truncate, op::Tokenize, op::LookUp, op::CloseGaps>;

// Works in place. Positive infinity stays a number.
void Apply(const ItemOperation& operation, Items& items);

inline constexpr int64_t kMostCombinations = 4096;

// Makes `out` hold each row's combinations of the inputs' tokens, with the last input changing
// fastest. Returns how many were left out, for being past a row's first kMostCombinations.
int64_t Cross(std::span<const Items* const> inputs, Items& out);

}  // namespace tessera
