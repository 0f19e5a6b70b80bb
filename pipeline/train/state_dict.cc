// Shard::StateDict.

#include <algorithm>

#include "pipeline/train/shard.h"

namespace tessera {
namespace {

using Spread = ShardedTensor::Spread;

// With the parts of the other ranks only.
ShardedTensor TensorOf(const TiledTable& table, const std::string& key, const Topology& topology) {
  ShardedTensor tensor = {
      .info = {key, {table.rows, table.dim}, table.dtype, table.rows, table.dim},
      .table = table.name,
      .spread = table.replicated ? Spread::kCopied : Spread::kTiled};
  for (Tile tile : table.tiles) {
    if (table.replicated || tile.empty() || tile.rank == topology.place) continue;
    tile.rank = topology.replica[tile.rank];
    tensor.parts.push_back({tile});
  }
  return tensor;
}

ShardedTensor TensorOf(const Parameter& parameter, const Parameters& parameters,
                       const Topology& topology) {
  const bool is_split = parameters.IsSharded(parameter);
  ShardedTensor tensor = {
      .info = {.name = parameter.name, .shape = parameter.shape, .rows = parameter.size()},
      .spread = is_split ? Spread::kSplit : Spread::kCopied};
  for (const int rank : topology.everyone) {
    if (!is_split && rank != topology.rank) continue;
    const auto [begin, end] = parameters.RangeOf(parameter, rank);
    if (begin >= end) continue;
    const Tile tile = {begin, end, 0, 1, rank};
    const ParameterSlice own =
        rank == topology.rank ? parameters.SliceOf(parameter) : ParameterSlice{};
    tensor.parts.push_back({tile, own.values, own.first_state, own.second_state, own.stash});
  }
  return tensor;
}

}  // namespace

std::vector<ShardedTensor> Shard::StateDict() const {
  const Route& route = routes.front();
  std::vector<ShardedTensor> tensors;
  tensors.reserve(route.tiling.tables.size() + parameters.list().size());
  for (const TiledTable& table : route.tiling.tables) {
    tensors.push_back(TensorOf(table, table_keys.at(tensors.size()), topology));
    tensors.back().keys = keys->Find(static_cast<int32_t>(tensors.size() - 1));
  }
  for (int32_t index = 0; index < std::ssize(route.local_tiles); ++index) {
    auto [table, tile] = route.local_tiles[index];
    tile.rank = topology.rank;
    const TileView& view = tables.tiles().host[index];
    tensors[table].parts.push_back(
        {tile, view.weights, view.first_state, view.second_state, nullptr, index});
  }
  for (ShardedTensor& tensor : tensors) {
    std::ranges::stable_sort(tensor.parts, {}, [](const auto& part) { return part.tile.rank; });
  }
  for (const Parameter& parameter : parameters.list()) {
    tensors.push_back(TensorOf(parameter, parameters, topology));
  }
  return tensors;
}

}  // namespace tessera
