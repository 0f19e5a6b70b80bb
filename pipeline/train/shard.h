#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "pipeline/embedding/change_marks.h"
#include "pipeline/embedding/local_tables.h"
#include "pipeline/embedding/replica_sync.h"
#include "pipeline/embedding/route.h"
#include "pipeline/keyed/key_maps.h"
#include "pipeline/model/model.h"
#include "pipeline/model/parameters.h"
#include "pipeline/train/job_config.h"
#include "pipeline/train/sharded_tensor.h"

namespace tessera {

// How far the optimizers have come, which after a warm start is further than the job has.
struct OptimizerCounters {
  int64_t sparse_steps_before = 0;  // Before the job's batch 0.
  int64_t dense_steps = 0;
  bool has_stash = false;  // Whether a dense gradient waits to be applied.
};

// One rank's part of the model: its tiles, and a copy or a share of the dense layers.
struct Shard {
  // Only sharded dense parameters and in-batch negatives need `dense_group`.
  Shard(Device& device, const JobConfig& config, ReplicaPeers peers,
        Communicator* dense_group = nullptr);

  // Comes before any other use. It gives the dense parameters their seeded values and forgets all
  // training, but leaves the tables to DrawTables or to a checkpoint. Both wait for the stream.
  void Initialize(Device& device, uint64_t seed, Stream& stream);
  void DrawTables(Device& device, Stream& stream);

  // Goes with every update of the tiles.
  void NoteUpdate(const Lookup& lookup, StreamHandle stream);
  // As ReplicaSync::Sync.
  void SyncReplicas(int64_t step, Stream& stream);

  // All but that of Timing::kInStep.
  std::span<const Route> routes_sent_ahead() const;
  Mirrored<Processor> ProcessorsOf(size_t route) const;

  // Calls `look` while the tables hold the replicas' average, and leaves them as they were.
  void WithWholeModel(int64_t step, Stream& stream, const std::function<void()>& look);

  // This replica's model, in the same order on every rank: the tables, and then the dense layers.
  std::vector<ShardedTensor> StateDict() const;

  Topology topology;
  Parameters parameters;
  std::unique_ptr<Model> model;
  std::vector<Route> routes;  // One for each timing that some table has, earliest first.
  LocalTables tables;
  std::vector<StagedBuffer> processors;  // For each route.
  std::optional<ReplicaSync> sync;       // With several replicas.
  ChangeMarks changes;
  std::unique_ptr<KeyMaps> keys;
  OptimizerCounters counters;
  int64_t last_step = 0;                // The job's, at which schedules may end.
  std::vector<std::string> table_keys;  // In the state dict, in the tiling's order.
};

}  // namespace tessera
