#include "pipeline/train/checkpoint/state_arrays.h"

#include <algorithm>

namespace tessera {
namespace {

OptimizerKind OptimizerOf(const ShardedTensor& tensor, const JobConfig& config) {
  if (tensor.table.empty()) return config.optimizers.dense.kind;
  return std::ranges::find(config.tiling.tables, tensor.table, &TiledTable::name)->optimizer.kind;
}

}  // namespace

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

  const OptimizerKind optimizer =
      choice.optimizer_state ? OptimizerOf(tensor, config) : OptimizerKind::kSgd;
  if (HasMoments(optimizer)) add(OptimizerStateKey(key, "exp_avg"), &Part::first_state);
  if (optimizer != OptimizerKind::kSgd) {
    StateTensor& squares = HasMoments(optimizer)
                               ? add(OptimizerStateKey(key, "exp_avg_sq"), &Part::second_state)
                               : add(OptimizerStateKey(key, "sum"), &Part::first_state);
    if (HasRowwiseState(optimizer)) {
      squares.shape = {squares.rows};
      squares.one_value_per_row = true;
    }
  }
  const bool is_dense = tensor.table.empty();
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
      runs.back().count += tiling.WidthOf(feature);
    }
    column += tiling.WidthOf(feature);
  }
  return runs;
}

}  // namespace tessera
