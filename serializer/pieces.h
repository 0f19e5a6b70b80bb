#pragma once

// What a checkpoint is made of: tensors, each seen as a matrix, and rectangles of them.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/dtype.h"

namespace tessera {

// Ranges are half-open.
struct Rectangle {
  int64_t row_begin = 0;
  int64_t row_end = 0;
  int64_t column_begin = 0;
  int64_t column_end = 0;

  int64_t rows() const { return row_end - row_begin; }
  int64_t width() const { return column_end - column_begin; }
};

struct StateTensor {
  std::string name;
  std::vector<int64_t> shape;  // Its own, as PyTorch would have it.
  Dtype dtype = Dtype::kFp32;
  // A table's own, or one column of all elements.
  int64_t rows = 0;
  int64_t columns = 1;
  // Row-wise optimizer state: a rectangle has one value for each row, which stands for its columns.
  bool one_value_per_row = false;
  // A list of 64-bit integers, which may grow from a checkpoint to its increment. With it, `dtype`
  // means nothing.
  bool holds_integers = false;

  int64_t value_bytes() const { return holds_integers ? int64_t{sizeof(int64_t)} : SizeOf(dtype); }
};

inline StateTensor IntegerList(const std::string& name, int64_t size) {
  return {.name = name, .shape = {size}, .rows = size, .holds_integers = true};
}

// The same rectangle of some tensors, such as a tile's weights and its optimizer state.
struct Piece {
  std::vector<int32_t> tensors;  // Indices into the checkpoint's tensors.
  Rectangle area;
  // Without it the values are every replica's, but where that replica has a piece of its own.
  std::optional<int32_t> replica;
  // With it, the piece has only so many of the area's rows.
  std::optional<int64_t> listed_rows;
};

// The name in the job of the table that has this key. Empty for a dense parameter.
inline std::string TableNameIn(const std::string& key) {
  constexpr std::string_view kBefore = ".embedding_bags.";
  constexpr std::string_view kAfter = ".weight";
  const size_t place = key.find(kBefore);
  if (place == std::string::npos || !key.ends_with(kAfter)) return "";
  const size_t begin = place + kBefore.size();
  return key.substr(begin, key.size() - kAfter.size() - begin);
}

// The keys of tensors other than weights, which go by their keys in the state dict.
// `state` is PyTorch's name for it, such as "exp_avg".
inline std::string OptimizerStateKey(const std::string& weights_key, const std::string& state) {
  return "optimizer.state." + weights_key + "." + state;
}
inline std::string PipelineStateKey(const std::string& weights_key, const std::string& state) {
  return "pipeline.state." + weights_key + "." + state;
}
inline std::string KeyedStateKey(const std::string& weights_key, const std::string& state) {
  return "keyed.state." + weights_key + "." + state;
}
// The tokens of the ids that have a keyed table's first rows, in checkpoints and in exports.
inline std::string TokensKey(const std::string& weights_key) {
  return KeyedStateKey(weights_key, "tokens");
}

}  // namespace tessera
