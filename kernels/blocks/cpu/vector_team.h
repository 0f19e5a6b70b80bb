#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <limits>

namespace tessera::cpu {

// The team of team.h, as loops that vectorize.
class VectorTeam {
 public:
  static bool leads() { return true; }

  template <typename Body>
  static void ForEach(int64_t count, const Body& body) {
#pragma omp simd
    for (int64_t index = 0; index < count; ++index) {
      body(index);
    }
  }

  template <typename Term>
  static float Sum(int64_t count, const Term& term) {
    return Reduce(count, term, 0, std::plus());
  }

  template <typename Term>
  static float Max(int64_t count, const Term& term) {
    const auto larger = [](float left, float right) { return left > right ? left : right; };
    return Reduce(count, term, -std::numeric_limits<float>::infinity(), larger);
  }

  template <typename Term, typename Store>
  static void SumColumns(int64_t rows, int64_t columns, const Term& term, const Store& store) {
    const int64_t first = SumStrips<kLanes>(rows, 0, columns, term, store);
    SumStrips<1>(rows, first, columns, term, store);
  }

  template <typename Term, typename Store>
  static void SumRows(int64_t rows, int64_t columns, const Term& term, const Store& store) {
    int64_t row = 0;
    if (columns % kLanes == 0) {
      for (; row + kLanes <= rows; row += kLanes) {
        SumBand(row, columns, term, store);
      }
    }
    for (; row < rows; ++row) {
      store(row, Sum(columns, [=](int64_t column) { return term(row, column); }));
    }
  }

  // Unlike expf, it vectorizes. It is within two units in the last place, gives 0 below kSmallest,
  // and keeps a NaN.
  static float Exp(float exponent) {
    constexpr float kSmallest = -87;
    constexpr float kLog2OfE = 0x1.715476p0F;
    // The first part of ln 2 is so short that its multiples are exact.
    constexpr float kLn2High = 0x1.62e4p-1F;
    constexpr float kLn2Low = 0x1.7f7d1cp-20F;
    // Adding it rounds to a whole number, which then stands in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const float shifted = exponent * kLog2OfE + kRounder;
    const float twos = shifted - kRounder;
    const float rest = exponent - twos * kLn2High - twos * kLn2Low;
    float series = 1.0F / 5040;
    for (const float factor : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
      series = series * rest + factor;
    }
    const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
    return exponent < kSmallest ? 0 : series * power;
  }

 private:
  static constexpr int64_t kLanes = 8;

  template <typename Combine>
  static float CombineLanes(const float* parts, const Combine& combine) {
    return combine(combine(combine(parts[0], parts[1]), combine(parts[2], parts[3])),
                   combine(combine(parts[4], parts[5]), combine(parts[6], parts[7])));
  }

  template <typename Term, typename Combine>
  static float Reduce(int64_t count, const Term& term, float start, const Combine& combine) {
    float total = start;
    int64_t first = 0;
    if (count >= kLanes) {
      std::array<float, kLanes> parts;
      ForEach(kLanes, [&](int64_t lane) { parts[lane] = term(lane); });
      for (first = kLanes; first + kLanes <= count; first += kLanes) {
        ForEach(kLanes,
                [&](int64_t lane) { parts[lane] = combine(parts[lane], term(first + lane)); });
      }
      total = CombineLanes(parts.data(), combine);
    }
    for (; first < count; ++first) {
      total = combine(total, term(first));
    }
    return total;
  }

  // Sums kLanes rows from `first` on. Together their lanes are added up far faster than row by row.
  template <typename Term, typename Store>
  static void SumBand(int64_t first, int64_t columns, const Term& term, const Store& store) {
    std::array<float, kLanes * kLanes> parts;
    for (int64_t row = 0; row < kLanes; ++row) {
      ForEach(kLanes, [&](int64_t lane) { parts[row * kLanes + lane] = term(first + row, lane); });
    }
    for (int64_t column = kLanes; column < columns; column += kLanes) {
      for (int64_t row = 0; row < kLanes; ++row) {
        float* sums = &parts[row * kLanes];
        ForEach(kLanes, [&](int64_t lane) { sums[lane] += term(first + row, column + lane); });
      }
    }
    ForEach(kLanes, [&](int64_t row) {
      store(first + row, CombineLanes(&parts[row * kLanes], std::plus()));
    });
  }

  // Sums whole strips of columns from `first` on, each in registers. Returns where they end.
  template <int64_t kWidth, typename Term, typename Store>
  static int64_t SumStrips(int64_t rows, int64_t first, int64_t columns, const Term& term,
                           const Store& store) {
    for (; first + kWidth <= columns; first += kWidth) {
      std::array<float, kWidth> sums = {};
      for (int64_t row = 0; row < rows; ++row) {
        ForEach(kWidth, [&](int64_t lane) { sums[lane] += term(row, first + lane); });
      }
      ForEach(kWidth, [&](int64_t lane) { store(first + lane, sums[lane]); });
    }
    return first;
  }
};

}  // namespace tessera::cpu
