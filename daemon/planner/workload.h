#pragma once

// A job and its data, reduced to the sizes that decide time and memory.

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/planner/data_profile.h"
#include "kernels/optimizer.h"

namespace tessera {

namespace v1 {
class JobSpec;
}  // namespace v1

struct JobSchema;

// As EmbeddingSpec.Sharding, with its numbers.
enum class Cut {
  kAuto = 1,
  kTableWise,
  kRowWise,
  kColumnWise,
  kTableRowWise,
  kTableColumnWise,
  kGrid,
  kDataParallel,
};

inline constexpr double kFloatBytes = 4;
inline constexpr double kHalfBytes = 2;
inline constexpr double kIdBytes = 8;

struct TableLoad {
  std::string name;
  int64_t rows = 0;
  int32_t dim = 0;
  double weight_bytes = kFloatBytes;
  Cut cut = Cut::kAuto;
  double features = 0;
  // For each sample, over all of the table's features.
  double ids = 0;
  double weighted_ids = 0;  // Those of them that travel with a weight.
  IdSkew skew;
};

struct DenseLoad {
  double parameters = 0;
  // For each sample.
  double inputs = 0;
  double activations = 0;  // Floats, with their gradients.
  double operands = 0;     // The inputs and output gradients of matrix products.
  double flops = 0;        // Forward and backward.
  bool is_bf16 = false;

  bool is_sharded = false;
  // A replicated model has the units that `dense: sharded` alone would give it.
  double unit_size = 1 << 20;
  std::vector<double> units;
};

struct Workload {
  std::vector<TableLoad> tables;
  DenseLoad dense;
  OptimizerKind sparse_optimizer = OptimizerKind::kSgd;
  OptimizerKind dense_optimizer = OptimizerKind::kSgd;
  int64_t batch_size = 0;  // Over all ranks.
  double steps = 0;        // In the whole job; infinite if that is not known.

  int replicas = 1;
  int64_t sync_interval = 0;
  bool is_pipelined = true;
  bool is_semi_sync = false;
  bool prepares_in_step = false;
  bool stashes_gradients = false;
  bool scales_moments = false;
  bool evaluates = false;
  bool exports = false;

  // One sample's features as they are read.
  double sample_bytes = 0;
  ReaderShape train_reader;
  ReaderShape eval_reader;

  // Of the sparse optimizer, for one row of a tile.
  double StateBytes(int64_t width) const {
    const StateWidths state = StateWidthsOf(sparse_optimizer, width);
    return kFloatBytes * (state.first + state.second);
  }
  double RowBytes(const TableLoad& table, int64_t width) const {
    return table.weight_bytes * width + StateBytes(width);
  }
  double TableBytes(const TableLoad& table) const {
    return RowBytes(table, table.dim) * table.rows;
  }
};

// `job` must be normalized.
Workload WorkloadOf(const v1::JobSpec& job, const JobSchema& schema, const DataProfile& data);

}  // namespace tessera
