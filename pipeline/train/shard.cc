#include "pipeline/train/shard.h"

#include <algorithm>

namespace tessera {
namespace {

std::vector<Route> RoutesOf(const JobConfig& config, const Model& model) {
  std::vector<Route> routes;
  for (const Timing timing : {Timing::kAhead, Timing::kLookupInStep, Timing::kInStep}) {
    if (std::ranges::count(config.tiling.tables, timing, &TiledTable::timing) == 0) continue;
    routes.emplace_back(config.tiling, config.topology.place, model.leading_columns(), timing);
  }
  return routes;
}

// Returns its offset.
int64_t AddParameter(const LearnedWeights& learned, const Model& model, Parameters& parameters) {
  const bool is_decay = learned.kind == ProcessorKind::kTimeDecay;
  return parameters.Add(model.embeddings_path() + "._feature_processors." + learned.feature_name +
                            (is_decay ? ".log_rate" : ".position_weight"),
                        {learned.size}, {Initializer::Kind::kConstant, learned.initial_value});
}

}  // namespace

Shard::Shard(Device& device, const JobConfig& config, ReplicaPeers peers)
    : parameters(device),
      model(NewDlrm({device, parameters, config.max_rank_batch_size(), config.operand_dtype},
                    config.model)),
      routes(RoutesOf(config, *model)),
      tables(device, routes.front(), config.sparse_optimizer.kind, config.seed) {
  std::vector<int64_t> offsets;
  offsets.reserve(config.tiling.features.size());
  for (const PooledFeature& feature : config.tiling.features) {
    offsets.push_back(feature.learned ? AddParameter(*feature.learned, *model, parameters) : 0);
  }
  parameters.Allocate(config.dense_optimizer.kind, config.pipeline.stashes_gradients);

  for (const Route& route : routes) {
    const size_t bytes = route.learned_features.size() * sizeof(Processor);
    auto* processor = processors.emplace_back(device, bytes).host<Processor>();
    for (const int32_t feature : route.learned_features) {
      const LearnedWeights& learned = *config.tiling.features[feature].learned;
      *processor++ = {parameters.values(offsets[feature]), parameters.gradients(offsets[feature]),
                      learned.size, learned.kind};
    }
  }
  if (config.topology.replica_count() > 1) {
    sync.emplace(device, tables, config.sparse_optimizer.kind, peers);
  }
}

void Shard::Initialize(Device& device, uint64_t seed, Stream& stream) {
  RunAndWait(device, stream, [this](StreamHandle handle) {
    tables.Initialize(handle);
    for (StagedBuffer& descriptors : processors) {
      descriptors.Upload(handle);
    }
    if (sync) sync->Initialize(handle);
  });
  parameters.Initialize(seed, stream);
}

std::span<const Route> Shard::routes_sent_ahead() const {
  return std::span(routes).first(routes.size() - (routes.back().timing == Timing::kInStep ? 1 : 0));
}

Mirrored<Processor> Shard::ProcessorsOf(size_t route) const {
  return processors[route].mirrored<Processor>(0, routes[route].learned_features.size());
}

void Shard::WithWholeModel(int64_t step, Stream& stream, const std::function<void()>& look) {
  if (!sync) return look();
  sync->WithAverage(step, stream, look);
}

std::vector<ShardedTensor> Shard::StateDict() const {
  const Route& route = routes.front();
  std::vector<ShardedTensor> tensors;
  for (const TiledTable& table : route.tiling.tables) {
    const std::string key = model->embeddings_path() + ".embedding_bags." + table.name + ".weight";
    ShardedTensor& tensor = tensors.emplace_back(
        TensorInfo{key, {table.rows, table.dim}, table.dtype}, table.replicated);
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
