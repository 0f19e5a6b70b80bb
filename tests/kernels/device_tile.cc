#include "tests/kernels/device_tile.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <utility>

namespace tessera {

template <typename T>
DeviceArray<T> DeviceTile::AllocateRows(int64_t width) const {
  const int64_t size = shape_.rows * width;
  if (shape_.only_rows.empty()) return DeviceArray<T>(size);
  auto array = DeviceArray<T>::Huge(size);
  if (size > 0 && array.data() == nullptr) SKIP("The device has no room for a huge tile.");
  return array;
}

template <typename T>
std::vector<T> DeviceTile::ReadRows(Trial& trial, const T* device, int64_t width) const {
  if (shape_.only_rows.empty()) return trial.Read(device, shape_.rows * width);
  std::vector<T> values;
  for (const int64_t row : shape_.only_rows) {
    const std::vector<T> row_values = trial.Read(device + row * width, width);
    values.insert(values.end(), row_values.begin(), row_values.end());
  }
  return values;
}

template <typename T>
void DeviceTile::WriteRows(const std::vector<T>& values, T* device, int64_t width) const {
  if (values.empty()) return;
  const int64_t rows_per_copy = shape_.only_rows.empty() ? shape_.rows : 1;
  for (int64_t slot = 0; slot < slots(); slot += rows_per_copy) {
    backend::CopyIn(device + RowOfSlot(slot) * width, &values[slot * width],
                    rows_per_copy * width * sizeof(T));
  }
}

DeviceTile::DeviceTile(Trial& trial, TileShape shape, OptimizerKind optimizer,
                       int32_t optimizer_index)
    : shape_(std::move(shape)),
      optimizer_{optimizer, optimizer_index},
      state_widths_(StateWidthsOf(optimizer, shape_.width)),
      floats_(AllocateRows<float>(shape_.dtype == Dtype::kFp32 ? shape_.width : 0)),
      halves_(AllocateRows<uint16_t>(shape_.dtype == Dtype::kFp32 ? 0 : shape_.width)),
      first_state_(AllocateRows<float>(state_widths_.first)),
      second_state_(AllocateRows<float>(state_widths_.second)),
      gradient_(AllocateRows<float>(shape_.replicated ? shape_.width + 1 : 0)) {
  const auto draw = [&](int64_t width, bool is_signed) {
    std::vector<float> values(slots() * width);
    std::ranges::generate(values,
                          [&] { return is_signed ? trial.Real() : std::abs(trial.Real()); });
    return values;
  };
  const int64_t replicated_slots = shape_.replicated ? slots() : 0;
  Write({.weights = draw(shape_.width, true),
         .first_state = draw(state_widths_.first, HasMoments(optimizer)),
         .second_state = draw(state_widths_.second, false),
         .gradient = std::vector<float>(replicated_slots * shape_.width),
         .marks = std::vector<float>(replicated_slots)});
}

TileView DeviceTile::view() const {
  return {
      .weights = shape_.dtype == Dtype::kFp32 ? static_cast<void*>(floats_.data()) : halves_.data(),
      .first_state = first_state_.data(),
      .second_state = second_state_.data(),
      .gradient = gradient_.data(),
      .rows = shape_.rows,
      .first_row = shape_.first_row,
      .table_key = shape_.table_key,
      .first_column = shape_.first_column,
      .width = shape_.width,
      .dtype = shape_.dtype,
      .optimizer = optimizer_};
}

int64_t DeviceTile::slots() const {
  return shape_.only_rows.empty() ? shape_.rows : std::ssize(shape_.only_rows);
}

int64_t DeviceTile::RowOfSlot(int64_t slot) const {
  return shape_.only_rows.empty() ? slot : shape_.only_rows[slot];
}

int64_t DeviceTile::SlotOfRow(int64_t row) const {
  if (shape_.only_rows.empty()) return row;
  return std::ranges::lower_bound(shape_.only_rows, row) - shape_.only_rows.begin();
}

TileContents DeviceTile::Read(Trial& trial) const {
  TileContents contents;
  if (shape_.dtype == Dtype::kFp32) {
    contents.weights = ReadRows(trial, floats_.data(), shape_.width);
  } else {
    for (const uint16_t bits : ReadRows(trial, halves_.data(), shape_.width)) {
      const bool is_fp16 = shape_.dtype == Dtype::kFp16;
      contents.weights.push_back(is_fp16 ? ToFloat(Fp16{bits}) : ToFloat(Bf16{bits}));
    }
  }
  contents.first_state = ReadRows(trial, first_state_.data(), state_widths_.first);
  contents.second_state = ReadRows(trial, second_state_.data(), state_widths_.second);
  if (shape_.replicated) {
    contents.gradient = ReadRows(trial, gradient_.data(), shape_.width);
    contents.marks = ReadRows(trial, gradient_.data() + shape_.rows * shape_.width, 1);
  }
  return contents;
}

void DeviceTile::Write(const TileContents& contents) {
  if (shape_.dtype == Dtype::kFp32) {
    WriteRows(contents.weights, floats_.data(), shape_.width);
  } else {
    std::vector<uint16_t> halves(contents.weights.size());
    std::ranges::transform(contents.weights, halves.begin(), [&](float value) {
      const bool is_fp16 = shape_.dtype == Dtype::kFp16;
      return is_fp16 ? RoundNearest<Fp16>(value).bits : RoundNearest<Bf16>(value).bits;
    });
    WriteRows(halves, halves_.data(), shape_.width);
  }
  WriteRows(contents.first_state, first_state_.data(), state_widths_.first);
  WriteRows(contents.second_state, second_state_.data(), state_widths_.second);
  if (shape_.replicated) {
    WriteRows(contents.gradient, gradient_.data(), shape_.width);
    WriteRows(contents.marks, gradient_.data() + shape_.rows * shape_.width, 1);
  }
}

}  // namespace tessera
