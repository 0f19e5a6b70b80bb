#include "daemon/planner/cost_model.h"

#include <algorithm>

namespace tessera {
namespace {

using enum StepPart;

constexpr double kCacheLineBytes = 64;
// On the host, on either device: finding an id's row block, and describing one feature's message.
constexpr double kSplitIdSeconds = 5e-9;
constexpr double kMessageSeconds = 50e-9;

// A ring passes on nearly all of the data twice.
double AllReduceSeconds(double bytes, int ranks, double seconds_per_byte) {
  return 2 * bytes * (ranks - 1) / ranks * seconds_per_byte;
}

StepTime LookupAndUpdate(const Workload& job, const Speeds& speeds, const TileLoad& tile,
                         double samples) {
  const double ids = samples * tile.table.ids * tile.IdShare();
  const double pooled_bytes = samples * tile.PooledBytes();
  const double read_bytes = std::max(kCacheLineBytes, tile.table.weight_bytes * tile.width());
  const double row_bytes = std::max(kCacheLineBytes, job.RowBytes(tile.table, tile.width()));
  // An id's gradient is mostly in a cache, since the other ids of its bag need it too.
  const double gradient_bytes = pooled_bytes + ids * kFloatBytes * tile.width() / 4;
  StepTime time;
  time[kLookup] = (ids * read_bytes + pooled_bytes) / speeds.memory;
  time[kUpdate] = ids / speeds.sorted_ids +
                  (gradient_bytes + tile.RowsTouchedBy(samples) * row_bytes) / speeds.memory;
  return time;
}

double SyncSeconds(const Workload& job, const ReplicaGrid& grid, const TileLoad& tile) {
  if (grid.replicas() == 1 || job.sync_interval == 0) return 0;
  const double interval = job.sync_interval;
  const double bytes = tile.RowsTouchedBy(interval * job.batch_size) *
                       (kFloatBytes * tile.width() + job.StateBytes(tile.width()));
  const double packing = 2 * bytes / grid.hardware().speeds.memory;
  return (packing + AllReduceSeconds(bytes, grid.replicas(), grid.SyncCost(tile.place))) / interval;
}

double DenseExchangeSeconds(const DenseLoad& dense, const ReplicaGrid& grid) {
  const double latency = grid.hardware().speeds.collective_seconds;
  const auto all_reduce = [&](double floats) {
    return AllReduceSeconds(kFloatBytes * floats, grid.world_size(), grid.WorldCost());
  };
  if (!dense.is_sharded) return latency + all_reduce(dense.parameters);
  // Two gathers and a scatter for each unit, each half an all-reduce. The last unit is still there
  // when the backward pass begins, and the loss takes that collective's turn.
  return 3 * latency * std::ssize(dense.units) +
         all_reduce(3 * dense.parameters - dense.units.back()) / 2;
}

}  // namespace

Charge<StepTime> TimeOfTile(const Workload& job, const ReplicaGrid& grid, const TileLoad& tile) {
  const double samples = static_cast<double>(job.batch_size) / grid.world_size();
  Charge<StepTime> time = {
      .owner = LookupAndUpdate(job, grid.hardware().speeds, tile, samples * grid.places())};
  time.owner[kSync] = SyncSeconds(job, grid, tile);

  // Between the owner and one peer. Both ends are busy with a message.
  const double link = grid.ExchangeCost(tile.place);
  const double ids = samples * tile.MessageBytes() * link + tile.table.features * kMessageSeconds;
  const double pooled = samples * tile.PooledBytes() * link;
  const double peers = grid.places() - 1;
  time.owner[kIdExchange] = ids * peers / 2;
  time.everyone[kIdExchange] = ids * peers / grid.places() / 2;
  // Half for each end, in each of two directions.
  time.owner[kPooledExchange] = pooled * peers;
  time.everyone[kPooledExchange] = pooled * peers / grid.places();

  if (tile.rows() < tile.table.rows) {
    time.everyone[kIdExchange] += samples * tile.table.ids * tile.IdShare() * kSplitIdSeconds;
    // Partial sums are added up, and their gradient is copied for each block.
    time.everyone[kPooledExchange] +=
        2 * samples * tile.PooledBytes() / grid.hardware().speeds.memory;
  }
  return time;
}

StepTime TimeOfCopy(const Workload& job, const ReplicaGrid& grid, const TableLoad& table) {
  const Speeds& speeds = grid.hardware().speeds;
  const TileLoad whole = WholeOf(table);
  const double samples = static_cast<double>(job.batch_size) / grid.world_size();
  const double gradient_bytes = kFloatBytes * (table.dim + 1) * table.rows;
  StepTime time = LookupAndUpdate(job, speeds, whole, samples);
  // Every rank looks through the summed gradient, and steps the rows that any rank touched.
  time[kUpdate] +=
      (gradient_bytes + whole.RowsTouchedBy(job.batch_size) * job.RowBytes(table, table.dim)) /
      speeds.memory;
  time[kTableReduce] = AllReduceSeconds(gradient_bytes, grid.world_size(), grid.WorldCost());
  return time;
}

StepTime FixedTime(const Workload& job, const ReplicaGrid& grid, bool has_copies) {
  const Speeds& speeds = grid.hardware().speeds;
  const double samples = static_cast<double>(job.batch_size) / grid.world_size();
  StepTime time;
  time[kDense] =
      samples * job.dense.flops / (job.dense.is_bf16 ? speeds.bf16_flops : speeds.fp32_flops);
  if (grid.world_size() == 1) return time;

  const double latency = speeds.collective_seconds;
  time[kDenseReduce] = DenseExchangeSeconds(job.dense, grid);
  if (has_copies) time[kTableReduce] = latency;
  if (grid.places() > 1) {
    time[kIdExchange] = latency;
    time[kPooledExchange] = 2 * latency;
  }
  // Counts, row numbers and rows.
  if (grid.replicas() > 1 && job.sync_interval > 0) time[kSync] = 3 * latency / job.sync_interval;
  return time;
}

}  // namespace tessera
