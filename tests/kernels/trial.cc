#include "tests/kernels/trial.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <iomanip>
#include <map>
#include <string>

namespace tessera {
namespace {

std::vector<float> RandomReals(Trial& trial, int64_t size) {
  std::vector<float> values(size);
  std::ranges::generate(values, [&] { return trial.Real(); });
  return values;
}

// The backend's variants, with those that are alone in their family listed twice.
std::vector<backend::Variant> VariantsToRun() {
  const std::vector<backend::Variant> variants = backend::Variants();
  std::vector<backend::Variant> runs = variants;
  for (const backend::Variant& variant : variants) {
    if (std::ranges::count(variants, variant.family, &backend::Variant::family) == 1) {
      runs.push_back(variant);
    }
  }
  return runs;
}

}  // namespace

int64_t Trial::Integer(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % (high - low + 1));
}

int64_t Trial::OneOf(const std::vector<int64_t>& choices) {
  return choices[random_() % choices.size()];
}

float Trial::Real() {
  return static_cast<float>(static_cast<int64_t>(random_())) * 0x1p-63F;
}

float Trial::Coarse() {
  return static_cast<float>(Integer(-8, 8)) / 8;
}

void Trial::ReadBytes(void* host, const void* device, size_t bytes) {
  backend::Synchronize(stream());
  if (bytes == 0) return;
  backend::CopyOut(host, device, bytes);
  digests_.push_back(std::hash<std::string_view>()({static_cast<const char*>(host), bytes}));
}

void RunTrials(int seeds, const std::function<void(Trial&)>& test, int first_seed) {
  if (const std::string reason = backend::SkipReason(); !reason.empty()) SKIP(reason);
  const std::vector<backend::Variant> variants = VariantsToRun();
  REQUIRE_FALSE(variants.empty());
  for (int seed = first_seed; seed < first_seed + seeds; ++seed) {
    std::map<std::string, std::vector<size_t>> family_digests;
    for (const backend::Variant& variant : variants) {
      CAPTURE(variant.name, seed);
      if (variant.activate) variant.activate();
      Trial trial(variant, seed);
      test(trial);
      backend::Synchronize(variant.stream);
      const auto [first_run, is_first] = family_digests.emplace(variant.family, trial.digests());
      const bool same_bits_as_first_run = first_run->second == trial.digests();
      if (!is_first) REQUIRE(same_bits_as_first_run);
    }
  }
}

int64_t Scaled(int64_t usual, int64_t when_slow) {
  return backend::SkipReason().empty() && backend::IsSlow() ? when_slow : usual;
}

DeviceArray<uint8_t> DirtyMemory(int64_t bytes) {
  return DeviceArray<uint8_t>(std::vector<uint8_t>(bytes, 0xFF));
}

std::vector<reference::Bounded> Exactly(std::span<const float> values) {
  std::vector<reference::Bounded> exact(values.size());
  std::ranges::transform(values, exact.begin(),
                         [](float value) { return reference::Bounded{value}; });
  return exact;
}

void RequireWithin(std::string_view what, std::span<const float> actual,
                   std::span<const reference::Bounded> expected) {
  REQUIRE(actual.size() == expected.size());
  for (size_t index = 0; index < actual.size(); ++index) {
    if (expected[index].Allows(actual[index])) continue;
    FAIL(std::setprecision(9) << what << "[" << index << "] is " << actual[index] << ", not "
                              << expected[index].value << " +- " << expected[index].error);
  }
}

Operand::Operand(reference::Array layout, const std::vector<float>& memory)
    : expected_(std::move(layout)), device_(memory) {
  expected_.memory = Exactly(memory);
}

Operand Operand::RandomMatrix(Trial& trial, int64_t rows, int64_t columns) {
  const bool is_slice = trial.OneIn(3);
  const int64_t offset = is_slice ? trial.Integer(0, 4) : 0;
  const int64_t stride = columns + (is_slice ? trial.Integer(0, 4) : 0);
  const int64_t size = offset + (rows == 0 ? 0 : (rows - 1) * stride + columns);
  return {{rows, columns, stride, offset}, RandomReals(trial, size)};
}

Operand Operand::RandomVector(Trial& trial, int64_t size) {
  return Vector(RandomReals(trial, size));
}

Operand Operand::Vector(const std::vector<float>& values) {
  return {{1, std::ssize(values), std::ssize(values)}, values};
}

Matrix Operand::matrix() const {
  return {device_.data() + expected_.offset, expected_.rows, expected_.columns, expected_.stride};
}

void Operand::Fill(const std::function<float(int64_t, int64_t)>& value) {
  for (int64_t row = 0; row < expected_.rows; ++row) {
    for (int64_t column = 0; column < expected_.columns; ++column) {
      expected_(row, column) = {value(row, column)};
    }
  }
  std::vector<float> memory(expected_.memory.size());
  std::ranges::transform(expected_.memory, memory.begin(), &reference::Bounded::value);
  device_.Write(0, memory.data(), device_.size());
}

void Operand::Check(Trial& trial, std::string_view what) {
  const std::vector<float> actual = trial.Read(device_.data(), device_.size());
  RequireWithin(what, actual, expected_.memory);
  expected_.memory = Exactly(actual);
}

}  // namespace tessera
