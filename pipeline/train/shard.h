#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "pipeline/embedding/local_tables.h"
#include "pipeline/embedding/replica_sync.h"
#include "pipeline/embedding/route.h"
#include "pipeline/model/model.h"
#include "pipeline/model/parameters.h"
#include "pipeline/train/job_config.h"
#include "serializer/safetensors.h"

namespace tessera {

// A tensor of the model's state dict, seen as a matrix whose rows are the first dimension.
struct ShardedTensor {
  struct Part {
    Tile tile;
    void* data = nullptr;  // In device memory, where this rank is the owner.
  };

  TensorInfo info;
  // Whether every rank has all of it. Then only this rank's copy is listed.
  bool replicated = false;
  std::vector<Part> parts;  // By owner. None is empty.

  int64_t rows() const { return info.shape.front(); }
  int64_t columns() const { return info.shape.size() > 1 ? info.shape[1] : 1; }
};

// One rank's part of the model: its tiles, and a copy of the dense layers.
struct Shard {
  Shard(Device& device, const JobConfig& config, ReplicaPeers peers);

  // Gives everything its seeded initial value, and waits for that.
  void Initialize(Device& device, uint64_t seed, Stream& stream);

  // All but that of Timing::kInStep.
  std::span<const Route> routes_sent_ahead() const;
  Mirrored<Processor> ProcessorsOf(size_t route) const;

  // Calls `look` while the tables hold the replicas' average, and leaves them as they were.
  void WithWholeModel(int64_t step, Stream& stream, const std::function<void()>& look);

  // The weights of this replica's model, in the same order on every rank.
  std::vector<ShardedTensor> StateDict() const;

  Parameters parameters;
  std::unique_ptr<Model> model;
  std::vector<Route> routes;  // One for each timing that some table has, earliest first.
  LocalTables tables;
  std::vector<StagedBuffer> processors;  // For each route.
  std::optional<ReplicaSync> sync;       // With several replicas.
};

}  // namespace tessera
