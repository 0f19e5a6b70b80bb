#include "pipeline/train/checkpoint/state_arrays.h"

namespace tessera {

std::vector<StateArray> ArraysOf(const ShardedTensor& tensor, const JobConfig& config,
                                 ArrayChoice choice) {
  using Part = ShardedTensor::Part;
  const std::string& key = tensor.info.name;
  std::vector<StateArray> arrays = {{tensor.info, &Part::data}};
  const auto add = [&](const std::string& name, void* Part::* data) -> StateTensor& {
    StateTensor& added = arrays.emplace_back(tensor.info, data).tensor;
    added.name = name;
    added.dtype = Dtype::kFp32;
    return added;
  };

  const bool is_dense = tensor.table.empty();
  const OptimizerKind optimizer =
      (is_dense ? config.dense_optimizer : config.sparse_optimizer).kind;
  switch (choice.optimizer_state ? optimizer : OptimizerKind::kSgd) {
    case OptimizerKind::kSgd:
      break;
    case OptimizerKind::kAdagrad:
      add(OptimizerStateKey(key, "sum"), &Part::first_state);
      break;
    case OptimizerKind::kRowwiseAdagrad: {
      StateTensor& sums = add(OptimizerStateKey(key, "sum"), &Part::first_state);
      sums.shape = {sums.rows};
      sums.one_value_per_row = true;
      break;
    }
    case OptimizerKind::kAdam:
      add(OptimizerStateKey(key, "exp_avg"), &Part::first_state);
      add(OptimizerStateKey(key, "exp_avg_sq"), &Part::second_state);
      break;
  }
  if (is_dense && choice.stash) add(PipelineStateKey(key, "stashed_gradient"), &Part::stash);
  return arrays;
}

Rectangle AreaOf(const Tile& tile) {
  return {tile.row_begin, tile.row_end, tile.column_begin, tile.column_end};
}

int64_t ValuesPerRow(const StateTensor& tensor, const Rectangle& area) {
  return tensor.one_value_per_row ? 1 : area.width();
}

std::string UnsyncedRowsKey(const ShardedTensor& table) {
  return PipelineStateKey(table.info.name, "unsynced_rows");
}

std::vector<EarlyColumns> EarlyColumnsOf(const Shard& shard,
                                         const std::vector<ShardedTensor>& state_dict) {
  const Tiling& tiling = shard.routes.front().tiling;
  std::vector<EarlyColumns> runs;
  int64_t column = shard.model->leading_columns();
  for (const PooledFeature& feature : tiling.features) {
    const TiledTable& table = tiling.tables[feature.table];
    if (table.timing == Timing::kAhead) {
      // A table's features are adjacent.
      const std::string key = PipelineStateKey(state_dict[feature.table].info.name, "pooled");
      if (runs.empty() || runs.back().key != key) runs.push_back({key, column});
      runs.back().count += table.dim;
    }
    column += table.dim;
  }
  return runs;
}

}  // namespace tessera
