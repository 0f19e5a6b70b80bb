#include "pipeline/data/synth_rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/random.h"

namespace tessera {
namespace {

// The hidden model: a logit of this bias, plus a part from the dense values and a part from the
// ids, with about these standard deviations.
constexpr double kBias = -1.5;
constexpr double kDenseSpread = 1.2;
constexpr double kSparseSpread = 2.2;

// In [0, 1).
double Uniform(uint64_t key, uint64_t counter) {
  return static_cast<double>(DeriveKey(key, counter) >> 11) * 0x1p-53;
}

// With mean 0 and variance 1.
double Centered(uint64_t key, uint64_t counter) {
  return (2 * Uniform(key, counter) - 1) * std::numbers::sqrt3;
}

// Values with few decimals are short in text files, and read back from them to the same float.
float Rounded(double value) {
  return static_cast<float>(std::rint(value * 1000) / 1000);
}

class Draws {
 public:
  explicit Draws(uint64_t key) : key_(key) {}

  double Next() { return Uniform(key_, counter_++); }
  int64_t Below(int64_t limit) {
    return static_cast<int64_t>((__uint128_t{DeriveKey(key_, counter_++)} * limit) >> 64);
  }

 private:
  uint64_t key_;
  uint64_t counter_ = 0;
};

// Draws the id of rank k with a probability proportional to k^-exponent, by rejection-inversion.
class ZipfIds {
 public:
  ZipfIds(int64_t rows, double exponent, uint64_t key)
      : rows_(rows),
        exponent_(exponent),
        lowest_(Area(1.5) - 1),
        highest_(Area(static_cast<double>(rows) + 0.5)),
        always_accepted_(2 - InverseArea(Area(2.5) - std::pow(2, -exponent))),
        offset_(DeriveKey(key, 0) % rows),
        stride_(static_cast<int64_t>(static_cast<double>(rows) / std::numbers::phi)) {
    while (std::gcd(stride_, rows) != 1) {
      ++stride_;
    }
  }

  int64_t Draw(Draws& draws) const {
    if (exponent_ == 0) {
      return draws.Below(rows_);
    }
    while (true) {
      const double area = lowest_ + draws.Next() * (highest_ - lowest_);
      const double point = InverseArea(area);
      const double rank = std::clamp(std::rint(point), 1.0, static_cast<double>(rows_));
      if (rank - point <= always_accepted_ ||
          area >= Area(rank + 0.5) - std::pow(rank, -exponent_)) {
        const __uint128_t scattered = __uint128_t{static_cast<uint64_t>(rank)} * stride_ + offset_;
        return static_cast<int64_t>(scattered % rows_);
      }
    }
  }

 private:
  bool IsHarmonic() const { return std::abs(1 - exponent_) < 1e-6; }
  // An antiderivative of x^-exponent.
  double Area(double x) const {
    return IsHarmonic() ? std::log(x) : std::pow(x, 1 - exponent_) / (1 - exponent_);
  }
  double InverseArea(double area) const {
    return IsHarmonic() ? std::exp(area) : std::pow(area * (1 - exponent_), 1 / (1 - exponent_));
  }

  int64_t rows_;
  double exponent_;
  double lowest_;
  double highest_;
  double always_accepted_;
  uint64_t offset_;
  int64_t stride_;  // Coprime to the rows, so that ranks and ids correspond one to one.
};

void DrawDense(const SynthOptions& options, int feature, int64_t first, std::vector<float>& values,
               std::vector<double>& logits) {
  const uint64_t key = DeriveKey(KeyOf(options.seed, "dense"), feature);
  const double slope = Centered(KeyOf(options.seed, "slopes"), feature) * kDenseSpread /
                       std::sqrt(options.dense_features);
  values.resize(logits.size());
  for (size_t row = 0; row < logits.size(); ++row) {
    values[row] = Rounded(Centered(key, first + row));
    logits[row] += slope * values[row];
  }
}

void DrawSparse(const SynthOptions& options, size_t index, const SynthFeature& feature,
                int64_t first, Jagged& bags, std::vector<double>& logits) {
  const uint64_t key = DeriveKey(KeyOf(options.seed, "sparse"), index);
  const uint64_t effects = DeriveKey(KeyOf(options.seed, "effects"), index);
  const ZipfIds ids(feature.table_rows, options.zipf, key);
  const double scale =
      kSparseSpread / std::sqrt(static_cast<double>(options.table_rows.size()) * feature.bag_size);
  const bool varies = feature.is_list() && !options.fixed_lengths;
  bags.offsets.assign(1, 0);
  bags.values.clear();
  bags.weights.clear();
  for (size_t row = 0; row < logits.size(); ++row) {
    Draws draws(DeriveKey(key, first + row));
    const int64_t length = varies ? draws.Below(2 * feature.bag_size + 1) : feature.bag_size;
    for (int64_t item = 0; item < length; ++item) {
      const int64_t id = bags.values.emplace_back(ids.Draw(draws));
      const float weight =
          feature.weighted ? bags.weights.emplace_back(Rounded(0.5 + draws.Next())) : 1;
      logits[row] += scale * weight * Centered(effects, id);
    }
    bags.offsets.push_back(std::ssize(bags.values));
  }
}

}  // namespace

std::vector<SynthFeature> FeaturesOf(const SynthOptions& options) {
  const auto weighted_among = [&](size_t count) {
    return std::lround(static_cast<double>(count) * options.weighted_share);
  };
  std::vector<SynthFeature> features(options.table_rows.size());
  for (size_t index = 0; index < features.size(); ++index) {
    features[index] = {.table_rows = options.table_rows[index],
                       .bag_size = options.bag_sizes[index % options.bag_sizes.size()],
                       .weighted = weighted_among(index + 1) > weighted_among(index)};
  }
  return features;
}

void DrawRows(const SynthOptions& options, int64_t first, int64_t count, SynthRows& rows) {
  std::vector<double> logits(count, kBias);
  rows.dense.resize(options.dense_features);
  for (int feature = 0; feature < options.dense_features; ++feature) {
    DrawDense(options, feature, first, rows.dense[feature], logits);
  }
  const std::vector<SynthFeature> features = FeaturesOf(options);
  rows.sparse.resize(features.size());
  for (size_t index = 0; index < features.size(); ++index) {
    DrawSparse(options, index, features[index], first, rows.sparse[index], logits);
  }
  const uint64_t key = KeyOf(options.seed, "labels");
  rows.labels.resize(count);
  for (int64_t row = 0; row < count; ++row) {
    rows.labels[row] = Uniform(key, first + row) * (1 + std::exp(-logits[row])) < 1 ? 1 : 0;
  }
}

}  // namespace tessera
