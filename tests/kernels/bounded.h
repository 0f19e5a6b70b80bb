#pragma once

// Arithmetic in double that also tracks how far the same calculation can stray in float. Every
// tolerance of the conformance suite comes from here.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace tessera::reference {

// The largest relative error of one rounding to float.
inline constexpr double kUnitRoundoff = 0x1p-24;

struct Bounded {
  double value = 0;
  double error = 0;

  bool Allows(double actual) const {
    if (std::isnan(value)) return std::isnan(actual);
    return actual == value || std::abs(actual - value) <= error;
  }
};

// Adds the error of one operation. That is two roundings, so that an implementation is free to
// regroup a formula's factors, or to multiply by a rounded reciprocal.
inline Bounded Rounded(double value, double error = 0) {
  const double spacing = 2 * kUnitRoundoff * (std::abs(value) + error);
  return {value, error + std::max<double>(spacing, std::numeric_limits<float>::denorm_min())};
}

inline Bounded operator+(Bounded left, Bounded right) {
  return Rounded(left.value + right.value, left.error + right.error);
}

inline Bounded operator-(Bounded left, Bounded right) {
  return Rounded(left.value - right.value, left.error + right.error);
}

inline Bounded operator*(Bounded left, Bounded right) {
  const double error =
      std::abs(left.value) * right.error + (std::abs(right.value) + right.error) * left.error;
  return Rounded(left.value * right.value, error);
}

// A divisor that could be zero would allow anything, so it gives a bound that nothing meets.
inline Bounded operator/(Bounded left, Bounded right) {
  const double quotient = left.value / right.value;
  const double smallest = std::abs(right.value) - right.error;
  if (smallest <= 0) return {quotient, std::numeric_limits<double>::quiet_NaN()};
  return Rounded(quotient, (left.error + std::abs(quotient) * right.error) / smallest);
}

inline Bounded Sqrt(Bounded square) {
  const double root = std::sqrt(square.value);
  const double below = root - std::sqrt(std::max(square.value - square.error, 0.0));
  const double above = std::sqrt(square.value + square.error) - root;
  return Rounded(root, std::max(below, above));
}

// A sum whose terms may be added in any order.
class Sum {
 public:
  void Add(Bounded term) {
    total_ += term.value;
    magnitude_ += std::abs(term.value) + term.error;
    term_errors_ += term.error;
    on_grid_ = on_grid_ && term.error == 0 && IsOnGrid(term.value);
    ++count_;
  }

  // Adds the product of two floats.
  void AddProduct(double left, double right) {
    const double product = left * right;
    Add(IsOnGrid(product) ? Bounded{product} : Rounded(product));
  }

  // No term passes through more additions than there are other terms. Terms on a coarse grid add
  // up exactly, so that one which is missing shows however many there are.
  Bounded Total() const {
    if (on_grid_ && magnitude_ <= kGrid / kUnitRoundoff) return {total_};
    const double relative = static_cast<double>(count_ - 1) * kUnitRoundoff;
    return {total_, term_errors_ + magnitude_ * relative / (1 - relative)};
  }

 private:
  static constexpr double kGrid = 0x1p-6;

  static bool IsOnGrid(double value) {
    const double steps = value / kGrid;
    return std::abs(steps) <= 1 / kUnitRoundoff && steps == static_cast<int32_t>(steps);
  }

  double total_ = 0;
  double magnitude_ = 0;
  double term_errors_ = 0;
  int64_t count_ = 0;
  bool on_grid_ = true;
};

}  // namespace tessera::reference
