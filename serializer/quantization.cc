#include "serializer/quantization.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace tessera {
namespace {

// In the order of RowFormat.
constexpr std::array<std::string_view, 5> kNames = {"fp32", "fp16", "bf16", "int8", "int4"};
constexpr int kLargestInt8 = 255;
constexpr int kLargestInt4 = 15;

template <typename T>
T Load(const std::byte* array, size_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void Store(std::byte* array, size_t index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

size_t Int4CodeBytes(size_t columns) {
  return (columns + 1) / 2;
}

// 1 or 0. Unlike std::isfinite in a loop that ends early, a sum of these vectorizes.
uint32_t IsNotFinite(float value) {
  return (BitsOf(value) & kFloatMagnitude) >= kFloatInfinity ? 1 : 0;
}

template <typename T>
bool EncodeFloats(std::span<const float> values, std::byte* row) {
  uint32_t faults = 0;
  for (size_t column = 0; column < values.size(); ++column) {
    const T rounded = RoundNearest<T>(values[column]);
    faults |= IsNotFinite(ToFloat(rounded));
    Store(row, column, rounded);
  }
  return faults == 0;
}

template <typename T>
void DecodeFloats(const std::byte* row, std::span<float> values) {
  for (size_t column = 0; column < values.size(); ++column) {
    values[column] = ToFloat(Load<T>(row, column));
  }
}

// The bias is rounded down and the scale up, so that the codes span all of a row's values.
Fp16 Fp16Below(float value) {
  constexpr uint16_t kSign = 0x8000;
  Fp16 half = RoundNearest<Fp16>(value);
  if (ToFloat(half) > value) half.bits += (half.bits & kSign) != 0 ? 1 : -1;
  return half;
}

Fp16 Fp16Above(double positive) {
  Fp16 half = RoundNearest<Fp16>(static_cast<float>(positive));
  if (ToFloat(half) < positive) ++half.bits;
  return half;
}

float FloatAbove(double positive) {
  const auto nearest = static_cast<float>(positive);
  if (nearest >= positive) return nearest;
  return std::nextafter(nearest, std::numeric_limits<float>::infinity());
}

// The values that a row's codes stand for.
class Steps {
 public:
  Steps(float scale, float bias) : bias_(bias), inverse_(scale > 0 ? 1.0 / scale : 0) {}

  // `value` lies within the steps.
  uint8_t NearestCode(float value) const {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative, and lround does not vectorize.
    return static_cast<uint8_t>(static_cast<int32_t>((value - bias_) * inverse_ + 0.5));
  }

 private:
  double bias_;
  double inverse_;
};

bool AllFinite(std::span<const float> values) {
  uint32_t faults = 0;
  for (const float value : values) {
    faults |= IsNotFinite(value);
  }
  return faults == 0;
}

bool EncodeInt8(std::span<const float> values, std::byte* row) {
  if (!AllFinite(values)) return false;
  const auto [bias, most] = std::ranges::minmax(values);
  const float scale = FloatAbove((static_cast<double>(most) - bias) / kLargestInt8);
  if (!std::isfinite(kLargestInt8 * scale + bias)) return false;
  const Steps steps(scale, bias);
  for (size_t column = 0; column < values.size(); ++column) {
    row[column] = std::byte{steps.NearestCode(values[column])};
  }
  Store(row + values.size(), 0, scale);
  Store(row + values.size(), 1, bias);
  return true;
}

bool EncodeInt4(std::span<const float> values, std::byte* row) {
  if (!AllFinite(values)) return false;
  const auto [least, most] = std::ranges::minmax(values);
  const Fp16 bias = Fp16Below(least);
  if (!std::isfinite(ToFloat(bias))) return false;
  const Fp16 scale = Fp16Above((static_cast<double>(most) - ToFloat(bias)) / kLargestInt4);
  if (!std::isfinite(ToFloat(scale))) return false;
  const Steps steps(ToFloat(scale), ToFloat(bias));
  for (size_t column = 0; column < values.size(); column += 2) {
    const int high = column + 1 < values.size() ? steps.NearestCode(values[column + 1]) : 0;
    row[column / 2] = static_cast<std::byte>(steps.NearestCode(values[column]) | high << 4);
  }
  Store(row + Int4CodeBytes(values.size()), 0, scale);
  Store(row + Int4CodeBytes(values.size()), 1, bias);
  return true;
}

void DecodeInt8(const std::byte* row, std::span<float> values) {
  const auto scale = Load<float>(row + values.size(), 0);
  const auto bias = Load<float>(row + values.size(), 1);
  for (size_t column = 0; column < values.size(); ++column) {
    values[column] = static_cast<float>(Load<uint8_t>(row, column)) * scale + bias;
  }
}

void DecodeInt4(const std::byte* row, std::span<float> values) {
  const float scale = ToFloat(Load<Fp16>(row + Int4CodeBytes(values.size()), 0));
  const float bias = ToFloat(Load<Fp16>(row + Int4CodeBytes(values.size()), 1));
  for (size_t column = 0; column < values.size(); ++column) {
    const int code = Load<uint8_t>(row, column / 2) >> (column % 2 * 4) & kLargestInt4;
    values[column] = static_cast<float>(code) * scale + bias;
  }
}

}  // namespace

RowFormat RowFormatOf(Dtype dtype) {
  if (dtype == Dtype::kFp16) return RowFormat::kFp16;
  return dtype == Dtype::kBf16 ? RowFormat::kBf16 : RowFormat::kFp32;
}

bool IsQuantized(RowFormat format) {
  return format == RowFormat::kInt8 || format == RowFormat::kInt4;
}

std::string_view RowFormatName(RowFormat format) {
  return kNames.at(static_cast<size_t>(format));
}

std::optional<RowFormat> RowFormatNamed(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<RowFormat>(found - kNames.begin());
}

int64_t RowBytes(RowFormat format, int64_t columns) {
  if (format == RowFormat::kInt8) return columns + 2 * sizeof(float);
  if (format == RowFormat::kInt4) return Int4CodeBytes(columns) + 2 * sizeof(Fp16);
  return columns * (format == RowFormat::kFp32 ? sizeof(float) : sizeof(Fp16));
}

bool EncodeRow(RowFormat format, std::span<const float> values, std::byte* row) {
  switch (format) {
    case RowFormat::kFp32:
      return EncodeFloats<float>(values, row);
    case RowFormat::kFp16:
      return EncodeFloats<Fp16>(values, row);
    case RowFormat::kBf16:
      return EncodeFloats<Bf16>(values, row);
    case RowFormat::kInt8:
      return EncodeInt8(values, row);
    case RowFormat::kInt4:
      return EncodeInt4(values, row);
  }
  return false;
}

void DecodeRow(RowFormat format, const std::byte* row, std::span<float> values) {
  switch (format) {
    case RowFormat::kFp32:
      return DecodeFloats<float>(row, values);
    case RowFormat::kFp16:
      return DecodeFloats<Fp16>(row, values);
    case RowFormat::kBf16:
      return DecodeFloats<Bf16>(row, values);
    case RowFormat::kInt8:
      return DecodeInt8(row, values);
    case RowFormat::kInt4:
      return DecodeInt4(row, values);
  }
}

}  // namespace tessera
