#pragma once

#include <cstdint>
#include <vector>

#include "kernels/operands.h"
#include "kernels/optimizer.h"
#include "tests/kernels/device_array.h"
#include "tests/kernels/trial.h"

namespace tessera {

struct TileShape {
  int64_t rows = 0;
  int32_t width = 1;
  Dtype dtype = Dtype::kFp32;
  bool replicated = false;
  int64_t first_row = 0;
  int32_t first_column = 0;
  uint64_t table_key = 0;
  // If there are any, the tile is huge, and only these rows, in rising order, hold values.
  std::vector<int64_t> only_rows;
};

// The rows of a tile that hold values, as floats.
struct TileContents {
  std::vector<float> weights;
  std::vector<float> first_state;
  std::vector<float> second_state;
  std::vector<float> gradient;
  std::vector<float> marks;
};

// A tile in a backend's memory. Its `slots` are the rows that hold values.
class DeviceTile {
 public:
  // Weights and state are random. Skips the test if a huge tile finds no room.
  DeviceTile(Trial& trial, TileShape shape, OptimizerKind optimizer, int32_t optimizer_index = 0);

  const TileShape& shape() const { return shape_; }
  StateWidths state_widths() const { return state_widths_; }
  TileView view() const;

  int64_t slots() const;
  int64_t RowOfSlot(int64_t slot) const;
  int64_t SlotOfRow(int64_t row) const;

  TileContents Read(Trial& trial) const;
  void Write(const TileContents& contents);

 private:
  template <typename T>
  DeviceArray<T> AllocateRows(int64_t width) const;
  template <typename T>
  std::vector<T> ReadRows(Trial& trial, const T* device, int64_t width) const;
  template <typename T>
  void WriteRows(const std::vector<T>& values, T* device, int64_t width) const;

  TileShape shape_;
  TableOptimizer optimizer_;
  StateWidths state_widths_;
  // One of these two holds the weights.
  DeviceArray<float> floats_;
  DeviceArray<uint16_t> halves_;
  DeviceArray<float> first_state_;
  DeviceArray<float> second_state_;
  DeviceArray<float> gradient_;
};

}  // namespace tessera
