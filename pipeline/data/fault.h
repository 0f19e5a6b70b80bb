#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace tessera {

// What can be wrong with a row.
enum class Fault : uint8_t {
  kCellCount,
  kTotals,
  kLabel,
  kMinusOneLabel,
  kUnsignedLabel,
  kNumericLabel,
  kSampleWeight,
  kSplitNumber,
  kNotANumber,
  kDecimalMark,
  kTooLarge,
  kNotUtf8,
  kIdOrMissing,
  kRoundedId,
  kInexactId,
  kNotAnId,
  kIdOutOfRange,
  kIdWeight,
  kIdWeightCount,
  kAge,
  kAgeCount,
};

// A fault that only the file's format can see.
struct RowFlaw {
  size_t row = 0;
  Fault fault = Fault::kCellCount;
  std::string found;     // The quoted value, or the count.
  int64_t expected = 0;  // The right count.
};

}  // namespace tessera
