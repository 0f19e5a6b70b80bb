#pragma once

// The formats in which a table's weights are stored. Conversions are branch-free integer and float
// arithmetic, so that they vectorize and give the same bits on every device.

#include <cstdint>
#include <cstring>

#include "kernels/host_device.h"

namespace tessera {

enum class Dtype : int32_t { kFp32, kFp16, kBf16 };

TESSERA_HOST_DEVICE int64_t SizeOf(Dtype dtype) {
  return dtype == Dtype::kFp32 ? 4 : 2;
}

struct Fp16 {
  uint16_t bits;
};

struct Bf16 {
  uint16_t bits;
};

TESSERA_HOST_DEVICE uint32_t BitsOf(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

TESSERA_HOST_DEVICE float FloatFromBits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

inline constexpr uint32_t kFloatInfinity = 0x7F800000;
inline constexpr uint32_t kFloatMagnitude = 0x7FFFFFFF;
inline constexpr uint32_t kFp16Infinity = 0x7C00;
inline constexpr uint32_t kFp16Nan = 0x7E00;
// The difference of the two formats' exponent biases, in a float's exponent field.
inline constexpr uint32_t kFp16Rebias = (127 - 15) << 23;
inline constexpr uint32_t kFp16SmallestNormal = kFp16Rebias + (1 << 23);

TESSERA_HOST_DEVICE float ToFloat(float value) {
  return value;
}

TESSERA_HOST_DEVICE float ToFloat(Bf16 value) {
  return FloatFromBits(static_cast<uint32_t>(value.bits) << 16);
}

TESSERA_HOST_DEVICE float ToFloat(Fp16 value) {
  const uint32_t magnitude = value.bits & 0x7FFFU;
  const uint32_t subnormal = BitsOf(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  uint32_t bits = (magnitude << 13) + kFp16Rebias;
  bits = magnitude < 0x400 ? subnormal : bits;
  bits = magnitude >= kFp16Infinity ? bits | kFloatInfinity : bits;
  return FloatFromBits(bits | (static_cast<uint32_t>(value.bits & 0x8000U) << 16));
}

// Adds the sign of the float `bits` to a rounded magnitude, and handles overflow and NaN.
TESSERA_HOST_DEVICE Fp16 FinishFp16(uint32_t bits, uint32_t rounded) {
  rounded = rounded > kFp16Infinity ? kFp16Infinity : rounded;
  rounded = (bits & kFloatMagnitude) > kFloatInfinity ? kFp16Nan : rounded;
  return {static_cast<uint16_t>(rounded | ((bits >> 16) & 0x8000U))};
}

// Adds `increment` to the 16 bits that are dropped. A NaN stays a NaN.
TESSERA_HOST_DEVICE Bf16 FinishBf16(uint32_t bits, uint32_t increment) {
  const bool is_nan = (bits & kFloatMagnitude) > kFloatInfinity;
  return {static_cast<uint16_t>((is_nan ? bits | 0x400000U : bits + increment) >> 16)};
}

// Rounds to the nearest value, and ties to even.
template <typename T>
TESSERA_HOST_DEVICE T RoundNearest(float value);

template <>
TESSERA_HOST_DEVICE float RoundNearest<float>(float value) {
  return value;
}

template <>
TESSERA_HOST_DEVICE Bf16 RoundNearest<Bf16>(float value) {
  const uint32_t bits = BitsOf(value);
  return FinishBf16(bits, 0x7FFF + ((bits >> 16) & 1));
}

template <>
TESSERA_HOST_DEVICE Fp16 RoundNearest<Fp16>(float value) {
  const uint32_t bits = BitsOf(value);
  const uint32_t magnitude = bits & kFloatMagnitude;
  const uint32_t normal = (magnitude - kFp16Rebias + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  // Floats from 0.5 to 1 are spaced like fp16's subnormals, so this addition does the rounding.
  const uint32_t subnormal = BitsOf(FloatFromBits(magnitude) + 0.5F) - BitsOf(0.5F);
  return FinishFp16(bits, magnitude < kFp16SmallestNormal ? subnormal : normal);
}

// Rounds to one of the two neighbours, so that the result is right on average and updates smaller
// than the format's spacing still add up. `random` holds uniform bits.
template <typename T>
TESSERA_HOST_DEVICE T RoundStochastic(float value, uint32_t random);

template <>
TESSERA_HOST_DEVICE float RoundStochastic<float>(float value, uint32_t /*random*/) {
  return value;
}

template <>
TESSERA_HOST_DEVICE Bf16 RoundStochastic<Bf16>(float value, uint32_t random) {
  return FinishBf16(BitsOf(value), random & 0xFFFF);
}

template <>
TESSERA_HOST_DEVICE Fp16 RoundStochastic<Fp16>(float value, uint32_t random) {
  const uint32_t bits = BitsOf(value);
  const uint32_t magnitude = bits & kFloatMagnitude;
  const bool is_subnormal = magnitude < kFp16SmallestNormal;
  // A subnormal is counted in fp16's smallest steps, with 13 bits of fraction as a normal has.
  const auto steps = static_cast<int32_t>(FloatFromBits(is_subnormal ? magnitude : 0) * 0x1p37F);
  const uint32_t unrounded = is_subnormal ? static_cast<uint32_t>(steps) : magnitude - kFp16Rebias;
  return FinishFp16(bits, (unrounded + (random & 0x1FFF)) >> 13);
}

}  // namespace tessera
