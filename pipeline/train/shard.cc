#include "pipeline/train/shard.h"

#include <algorithm>

namespace tessera {

Shard::Shard(Device& device, const JobConfig& config)
    : parameters(device),
      model(NewDlrm({device, parameters, config.max_rank_batch_size(), config.operand_dtype},
                    config.model)),
      route(config.tiling, config.rank, model->leading_columns()),
      tables(device, route, config.sparse_optimizer.kind, config.seed) {
  parameters.Allocate(config.dense_optimizer.kind);
}

void Shard::Initialize(Device& device, uint64_t seed, Stream& stream) {
  RunAndWait(device, stream, [this](StreamHandle handle) { tables.Initialize(handle); });
  parameters.Initialize(seed, stream);
}

std::vector<ShardedTensor> Shard::StateDict() const {
  std::vector<ShardedTensor> tensors;
  for (const TiledTable& table : route.tiling.tables) {
    ShardedTensor& tensor = tensors.emplace_back(
        TensorInfo{model->TableKey(table.name), {table.rows, table.dim}, table.dtype},
        table.replicated);
    for (const Tile& tile : table.tiles) {
      if (!table.replicated && !tile.empty() && tile.rank != route.rank) {
        tensor.parts.push_back({tile});
      }
    }
  }
  for (size_t index = 0; index < route.local_tiles.size(); ++index) {
    const auto& [table, tile] = route.local_tiles[index];
    tensors[table].parts.push_back({tile, tables.tiles().host[index].weights});
  }
  for (ShardedTensor& tensor : tensors) {
    std::ranges::stable_sort(tensor.parts, {}, [](const auto& part) { return part.tile.rank; });
  }

  for (const Parameter& parameter : parameters.list()) {
    ShardedTensor& tensor = tensors.emplace_back(TensorInfo{parameter.name, parameter.shape}, true);
    const Tile whole = {0, tensor.rows(), 0, tensor.columns(), route.rank};
    tensor.parts.push_back({whole, parameters.values(parameter.offset)});
  }
  return tensors;
}

}  // namespace tessera
