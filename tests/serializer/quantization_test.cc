#include "serializer/quantization.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace tessera {
namespace {

using enum RowFormat;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

bool Encodes(RowFormat format, const std::vector<float>& values) {
  std::vector<std::byte> row(RowBytes(format, std::ssize(values)));
  return EncodeRow(format, values, row.data());
}

std::vector<uint8_t> BytesOf(RowFormat format, const std::vector<float>& values) {
  std::vector<uint8_t> row(RowBytes(format, std::ssize(values)));
  REQUIRE(EncodeRow(format, values, reinterpret_cast<std::byte*>(row.data())));
  return row;
}

std::vector<float> RoundTrip(RowFormat format, const std::vector<float>& values) {
  // Off by one byte, since rows need no alignment.
  std::vector<std::byte> row(1 + RowBytes(format, std::ssize(values)));
  std::vector<float> decoded(values.size(), NAN);
  if (EncodeRow(format, values, &row[1])) DecodeRow(format, &row[1], decoded);
  return decoded;
}

TEST_CASE("quantized rows have FBGEMM's layout") {
  // A scale of 2 and a bias of -10, in fp32 and in fp16.
  CHECK(BytesOf(kInt8, {-10, 500, 0}) ==
        std::vector<uint8_t>{0, 255, 5, 0, 0, 0, 0x40, 0, 0, 0x20, 0xC1});
  CHECK(BytesOf(kInt4, {-8, 20, -10}) == std::vector<uint8_t>{0xF1, 0x00, 0, 0x40, 0, 0xC9});
}

TEST_CASE("a quantized value is within half a step, at every width and magnitude") {
  std::mt19937_64 random(5);
  std::uniform_real_distribution<float> unit(-1, 1);
  int64_t misses = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const float spread = std::pow(10.0F, 6 * unit(random) - 3);
    const float center = trial % 3 == 0 ? 0 : std::pow(10.0F, 4 * unit(random)) * unit(random);
    std::vector<float> values(1 + trial % 33);
    std::ranges::generate(values, [&] { return center + spread * unit(random); });
    const auto [least, most] = std::ranges::minmax(values);
    const double range = static_cast<double>(most) - least;
    const double size = std::max(std::abs(least), std::abs(most));
    const double float_rounding = size * 0x1p-22;
    // fp16 moves the bias and the scale by up to 2^-10 of themselves, or by 2^-24.
    const double int4_step = (range + size * 0x1p-10 + 0x1p-24) / 15 * (1 + 0x1p-10) + 0x1p-24;
    for (const auto& [format, step] : {std::pair(kInt8, range / 255), {kInt4, int4_step}}) {
      const std::vector<float> decoded = RoundTrip(format, values);
      for (size_t column = 0; column < values.size(); ++column) {
        const double error = std::abs(static_cast<double>(decoded[column]) - values[column]);
        misses += error <= step / 2 + float_rounding ? 0 : 1;
      }
    }
  }
  CHECK(misses == 0);
}

TEST_CASE("constant rows and floats that fit come back as they were") {
  for (const RowFormat format : {kFp32, kFp16, kBf16, kInt8, kInt4}) {
    CHECK(RowFormatNamed(RowFormatName(format)) == format);
    for (const float value : {0.0F, -2.5F, 49152.0F}) {
      CHECK(RoundTrip(format, {value, value, value}) == std::vector(3, value));
    }
  }
  CHECK(RoundTrip(kFp16, {1 + 0x1p-11F, 1 + 0x3p-11F, 65519}) ==
        std::vector<float>{1, 1 + 0x1p-9F, 65504});
}

TEST_CASE("values that a format cannot hold are refused") {
  for (const RowFormat format : {kFp32, kFp16, kBf16, kInt8, kInt4}) {
    for (const float value : {NAN, kInfinity, -kInfinity}) {
      CHECK_FALSE(Encodes(format, {0, value, 1}));
    }
  }
  CHECK_FALSE(Encodes(kFp16, {65520}));
  CHECK_FALSE(Encodes(kInt4, {-65505, 0}));
  CHECK_FALSE(Encodes(kInt4, {0, 1e6}));
  CHECK_FALSE(Encodes(kInt8, {-3e38, 3e38}));
  CHECK(Encodes(kInt4, {-65504, 900'000}));
  CHECK(Encodes(kInt8, {-1e38, 1e38}));
}

}  // namespace
}  // namespace tessera
