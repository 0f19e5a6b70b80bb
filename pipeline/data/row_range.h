#pragma once

#include <algorithm>
#include <cstdint>

namespace tessera {

// The rows or positions [begin, end).
struct RowRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  RowRange Shifted(int64_t by) const { return {begin + by, end + by}; }
  RowRange Within(RowRange other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

// Part `index` of `count` things cut into `parts` near-equal parts.
inline RowRange PartOf(int64_t count, int64_t index, int64_t parts) {
  return {count * index / parts, count * (index + 1) / parts};
}

// A run of a file's rows that can be decoded on its own.
struct BlockSize {
  int64_t rows = 0;
  int64_t bytes = 0;  // Once decoded; an estimate.
};

}  // namespace tessera
