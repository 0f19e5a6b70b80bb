#include "kernels/dtype.h"

#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>

#include "tests/kernels/reference.h"

namespace tessera {
namespace {

bool Same(float left, float right) {
  return BitsOf(left) == BitsOf(right) || (std::isnan(left) && std::isnan(right));
}

float CompilersValue(uint16_t bits) {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}

// Counts the floats that fail `holds`, among all that differ in sign, exponent or any bit that can
// decide a rounding. Below those, only "none, the lowest or all are set" can matter.
template <typename Predicate>
int64_t CountFailures(Predicate holds) {
  int64_t failures = 0;
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (const uint32_t low : {0U, 1U, 0xFFFU}) {
      failures += holds(FloatFromBits(high << 12 | low)) ? 0 : 1;
    }
  }
  return failures;
}

// The mean of RoundStochastic over all of the `bits` random bits that it uses.
template <typename T>
double MeanRounding(float value, int bits) {
  double sum = 0;
  for (uint32_t random = 0; random < 1U << bits; ++random) {
    sum += ToFloat(RoundStochastic<T>(value, random));
  }
  return std::ldexp(sum, -bits);
}

// Whether the least and the greatest random bits give `value`'s two neighbours in the format.
template <typename T>
bool RoundsToNeighbours(float value) {
  const T down = RoundStochastic<T>(value, 0);
  const T up = RoundStochastic<T>(value, ~0U);
  if (std::isnan(value)) return std::isnan(ToFloat(down)) && std::isnan(ToFloat(up));
  if (std::signbit(ToFloat(down)) != std::signbit(value)) return false;
  if (std::isinf(ToFloat(down)))
    return std::isinf(ToFloat(RoundNearest<T>(value))) && up.bits == down.bits;
  if (ToFloat(down) == value) return up.bits == down.bits;
  const T next{static_cast<uint16_t>(down.bits + 1)};
  const bool is_between =
      std::abs(ToFloat(down)) < std::abs(value) && std::abs(value) < std::abs(ToFloat(next));
  return is_between && (up.bits == next.bits || up.bits == down.bits);
}

TEST_CASE("Every fp16 converts to the compiler's float") {
  int failures = 0;
  for (uint32_t count = 0; count <= 0xFFFF; ++count) {
    const auto bits = static_cast<uint16_t>(count);
    failures += Same(ToFloat(Fp16{bits}), CompilersValue(bits)) ? 0 : 1;
  }
  REQUIRE(failures == 0);
}

TEST_CASE("Floats round to the compiler's fp16") {
  REQUIRE(CountFailures([](float value) {
            const auto expected = static_cast<float>(static_cast<_Float16>(value));
            return Same(CompilersValue(RoundNearest<Fp16>(value).bits), expected);
          }) == 0);
}

TEST_CASE("Floats round to the nearest bf16") {
  REQUIRE(CountFailures([](float value) {
            const auto expected = static_cast<float>(reference::Nearest(value, Dtype::kBf16));
            return Same(ToFloat(RoundNearest<Bf16>(value)), expected);
          }) == 0);
}

TEST_CASE("Stochastic rounding picks a neighbour") {
  REQUIRE(CountFailures(RoundsToNeighbours<Fp16>) == 0);
  REQUIRE(CountFailures(RoundsToNeighbours<Bf16>) == 0);
}

TEST_CASE("Stochastic rounding is right on average") {
  for (const float value : {1.0F, 0.1F, -0.3F, 1.9999F, 60'001.0F, 6.2e-5F, -1234.567F}) {
    CAPTURE(value);
    REQUIRE(MeanRounding<Fp16>(value, 13) == value);
    REQUIRE(MeanRounding<Bf16>(value, 16) == value);
  }
  // Among fp16's subnormals, 13 random bits resolve a 2^13th of the spacing.
  for (const float value : {6e-5F, -1e-6F, 3e-8F, 1e-10F}) {
    CAPTURE(value);
    REQUIRE(std::abs(MeanRounding<Fp16>(value, 13) - value) < 0x1p-37);
  }
}

}  // namespace
}  // namespace tessera
