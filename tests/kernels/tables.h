#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/kernels/device_tile.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/trial.h"

namespace tessera {

inline constexpr std::array kDtypes = {Dtype::kFp32, Dtype::kFp16, Dtype::kBf16};
inline constexpr std::array kOptimizers = {OptimizerKind::kSgd,
                                           OptimizerKind::kAdagrad,
                                           OptimizerKind::kRowwiseAdagrad,
                                           OptimizerKind::kAdam,
                                           OptimizerKind::kPartialRowwiseAdam,
                                           OptimizerKind::kLamb,
                                           OptimizerKind::kPartialRowwiseLamb};

struct BagShape {
  int64_t bags = 0;
  int64_t min_length = 0;
  int64_t max_length = 0;
  bool weighted = false;
  // The share of the ids that name the tile's middle row.
  int64_t hot_percent = 0;
};

// Tiles and a batch of bags, on which the embedding kernels are compared with the reference.
class Tables {
 public:
  enum class Values { kReal, kCoarse };

  // `values` is what the ids' weights and the gradients are drawn from.
  Tables(Trial& trial, const reference::Optimizer& optimizer, const std::vector<TileShape>& shapes,
         Values values = Values::kReal);

  // The tiles take the optimizers in turn.
  static Tables WithOptimizers(Trial& trial, std::vector<reference::Optimizer> optimizers,
                               const std::vector<TileShape>& shapes);

  DeviceTile& tile(int32_t index) { return tiles_[index]; }
  int32_t size() const { return static_cast<int32_t>(tiles_.size()); }

  std::vector<TileView> Views() const;
  std::vector<TileContents> ReadAll() const;

  // Segments must be added in the order of their tiles.
  void AddBags(int32_t tile, const BagShape& shape);
  void AddSegment(reference::Bags bags);
  void ClearBags();
  std::vector<reference::Bags>& segments() { return segments_; }

  // Floats in the pooled buffer.
  int64_t pooled_size() const { return pooled_size_; }

  void CheckPool();
  // Checks SortIds with UpdateRows, and then UpdateReplicatedRows.
  void CheckUpdate(int64_t step, Operand gradients);
  void CheckUpdate(int64_t step);

 private:
  float Draw();

  Trial& trial_;
  std::vector<reference::Optimizer> optimizers_;
  Values values_;
  std::vector<DeviceTile> tiles_;
  std::vector<reference::Bags> segments_;
  int64_t pooled_size_ = 0;
};

TileShape RandomShape(Trial& trial);
OptimizerKind RandomOptimizer(Trial& trial);

// Gives each tile up to three segments, some without bags or without ids.
void DrawRandomBatch(Trial& trial, Tables& tables);

// What an element of a tile may hold once `weight` is stored there at `step`.
reference::Bounded StoredWeight(reference::Bounded weight, const TileShape& shape, int64_t step,
                                int64_t row, int32_t column);

}  // namespace tessera
