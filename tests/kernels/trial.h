#pragma once

// What every conformance test is built from.

#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/kernels/backend.h"
#include "tests/kernels/device_array.h"
#include "tests/kernels/reference.h"

namespace tessera {

// One run of a test on one variant, with its random numbers.
class Trial {
 public:
  Trial(backend::Variant variant, uint64_t seed) : variant_(std::move(variant)), random_(seed) {}

  const Kernels& kernels() const { return *variant_.kernels; }
  StreamHandle stream() const { return variant_.stream; }

  // Both ends are included.
  int64_t Integer(int64_t low, int64_t high);
  bool OneIn(int64_t count) { return Integer(1, count) == 1; }
  int64_t OneOf(const std::vector<int64_t>& choices);
  // In [-1, 1].
  float Real();
  // A multiple of 1/8 in [-1, 1]. Sums of these and of their products are exact.
  float Coarse();

  // Waits for the kernels, and copies their results to the host.
  template <typename T>
  std::vector<T> Read(const T* device, int64_t size) {
    std::vector<T> values(size);
    ReadBytes(values.data(), device, size * sizeof(T));
    return values;
  }

  // A hash of each Read so far.
  const std::vector<size_t>& digests() const { return digests_; }

 private:
  void ReadBytes(void* host, const void* device, size_t bytes);

  backend::Variant variant_;
  std::mt19937_64 random_;
  std::vector<size_t> digests_;
};

// Runs `test` on every variant, for each of `seeds` seeds. All runs in a family, of which there are
// at least two, must read the same bits.
void RunTrials(int seeds, const std::function<void(Trial&)>& test, int first_seed = 0);

// A size or a count for this backend.
int64_t Scaled(int64_t usual, int64_t when_slow);

// Exactly `bytes`, holding what no kernel can use.
DeviceArray<uint8_t> DirtyMemory(int64_t bytes);

std::vector<reference::Bounded> Exactly(std::span<const float> values);

void RequireWithin(std::string_view what, std::span<const float> actual,
                   std::span<const reference::Bounded> expected);

// The same floats on the device and for the reference.
class Operand {
 public:
  // Some have an unaligned start, or gaps between their rows.
  static Operand RandomMatrix(Trial& trial, int64_t rows, int64_t columns);
  static Operand RandomVector(Trial& trial, int64_t size);
  static Operand Vector(const std::vector<float>& values);

  Matrix matrix() const;
  float* data() const { return matrix().data; }
  reference::Array& expected() { return expected_; }

  // Sets every element to `value(row, column)`.
  void Fill(const std::function<float(int64_t, int64_t)>& value);

  // Compares all of the device's memory with `expected`, and then continues from the device's.
  void Check(Trial& trial, std::string_view what);

 private:
  Operand(reference::Array layout, const std::vector<float>& memory);

  reference::Array expected_;
  DeviceArray<float> device_;
};

}  // namespace tessera
