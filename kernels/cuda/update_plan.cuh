#pragma once

// What SortIds leaves in the workspace for UpdateRows.
//
// Sorted by row, a tile's ids are a list of terms, and each row's gradient is the sum of one run of
// them. Over the list stands a tree: a node of level k is the sum of the kFanIn^k terms from a
// multiple of that number on, and is only computed if they are all of one row. However long a run
// is, it is then fewer than 2 * kFanIn nodes of each level, and the order of its additions depends
// on the ids alone.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/cuda/radix_sort.h"
#include "kernels/operands.h"

namespace tessera::gpu {

inline constexpr int kFanInBits = 4;
inline constexpr uint32_t kFanIn = 1 << kFanInBits;

// One occurrence of a row.
struct alignas(16) Term {
  int64_t gradient_offset;
  float weight;
  int32_t levels;  // How many levels of the tree have a node of one row that starts here.
};

// All occurrences of a row. It holds the first itself, as most rows have no other.
struct alignas(16) Run {
  Term first;
  int64_t row;
  uint32_t rest_begin;  // Positions among the tile's terms.
  uint32_t rest_end;
};

// How threads share a row.
struct RowShape {
  uint8_t lanes;
  bool packed;
};

// `gradients_packable` says whether the rows of the gradient are on 16-byte boundaries.
RowShape RowShapeOf(const TileView& tile, bool gradients_packable);

// A tile's share of the workspace.
struct TilePlan {
  int64_t first_node_float;  // Nodes follow level by level, each of the tile's width.
  int32_t tile;
  uint32_t first_term;  // Also its first run.
  uint32_t term_count;
  RowShape shape;
};

struct UpdateArrays {
  uint32_t* run_counts;  // One for each tile.
  Run* runs;             // A tile's runs are in no fixed order.
  Term* terms;
  float* nodes;
  // Only SortIds uses the rest. A key is a row among all tiles, above the position of its id.
  Term* unsorted_terms;
  uint64_t* keys;
  uint64_t* spare_keys;
  void* sort_scratch;
};

// Follows from the host's descriptors alone, so every call on a lookup comes to the same plan.
class UpdatePlan {
 public:
  explicit UpdatePlan(const Lookup& lookup);

  // The tiles that have ids.
  const std::vector<TilePlan>& tiles() const { return tiles_; }
  const RadixSort& sort() const { return sort_; }
  size_t WorkspaceBytes() const;
  UpdateArrays ArraysIn(void* workspace) const;

 private:
  // Returns the offset of a new array.
  size_t Reserve(size_t bytes);

  std::vector<TilePlan> tiles_;
  RadixSort sort_;
  size_t reserved_ = 0;
  size_t run_counts_ = 0;
  size_t runs_ = 0;
  size_t terms_ = 0;
  size_t nodes_ = 0;
  size_t unsorted_terms_ = 0;
  size_t keys_ = 0;
  size_t spare_keys_ = 0;
};

}  // namespace tessera::gpu
