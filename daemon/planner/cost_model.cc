#include "daemon/planner/cost_model.h"

#include <algorithm>

namespace tessera {
namespace {

using enum StepPart;

constexpr double kCacheLineBytes = 64;
// On the host, on either device: finding an id's row block or its earlier occurrence, and
// describing one slot's message.
constexpr double kSplitIdSeconds = 5e-9;
constexpr double kMessageSeconds = 50e-9;

// A ring passes on nearly all of the data twice.
double AllReduceSeconds(double bytes, int ranks, double seconds_per_byte) {
  return 2 * bytes * (ranks - 1) / ranks * seconds_per_byte;
}

// For a tile that serves so many ranks, each with so many samples.
StepTime LookupAndUpdate(const Speeds& speeds, const TileLoad& tile, double samples, int sources) {
  const double ids = sources * tile.Ids(samples);
  const double pooled_bytes = sources * tile.ReturnedBytes(samples);
  const double read_bytes = std::max(kCacheLineBytes, tile.table.weight_bytes * tile.width());
  const double row_bytes = std::max(kCacheLineBytes, tile.table.RowBytes(tile.width()));
  // An id's gradient is mostly in a cache, since the other ids of its bag need it too.
  const double gradient_bytes = pooled_bytes + ids * kFloatBytes * tile.width() / 4;
  StepTime time;
  time[kLookup] = (ids * read_bytes + pooled_bytes) / speeds.memory;
  time[kUpdate] =
      ids / speeds.sorted_ids +
      (gradient_bytes + tile.RowsTouchedBy(sources * samples) * row_bytes) / speeds.memory;
  return time;
}

// On the samples' rank, the distinct rows are copied and spread over the sequences' positions, and
// their gradients take the same way back.
StepTime ExpansionTime(const Speeds& speeds, const TableLoad& table, double samples) {
  const double ids = samples * table.sequence_ids;
  const double rows = 2 * table.DistinctSequenceIds(samples) + ids;
  const double row_seconds = kFloatBytes * table.dim / speeds.memory;
  StepTime time;
  time[kIdExchange] = ids * kSplitIdSeconds;
  time[kLookup] = (rows + samples * table.positions) * row_seconds;
  time[kUpdate] = ids / speeds.sorted_ids + rows * row_seconds;
  return time;
}

double SyncSeconds(const Workload& job, const ReplicaGrid& grid, const TileLoad& tile) {
  if (grid.replicas() == 1 || job.sync_interval == 0) return 0;
  const double interval = job.sync_interval;
  const double bytes = tile.RowsTouchedBy(interval * job.batch_size) *
                       (kFloatBytes * tile.width() + tile.table.StateBytes(tile.width()));
  const double packing = 2 * bytes / grid.hardware().speeds.memory;
  return (packing + AllReduceSeconds(bytes, grid.replicas(), grid.SyncCost(tile.place))) / interval;
}

double DenseExchangeSeconds(const DenseLoad& dense, const ReplicaGrid& grid) {
  const double latency = grid.hardware().speeds.collective_seconds;
  const auto all_reduce = [&](double floats) {
    return AllReduceSeconds(kFloatBytes * floats, grid.world_size(), grid.WorldCost());
  };
  if (!dense.is_sharded || dense.units.empty()) return latency + all_reduce(dense.parameters);
  // Two gathers and a scatter for each unit, each half an all-reduce. The last unit is still there
  // when the backward pass begins, and the loss takes that collective's turn.
  return 3 * latency * std::ssize(dense.units) +
         all_reduce(3 * dense.parameters - dense.never_sharded - dense.units.back()) / 2;
}

}  // namespace

Charge<StepTime> TimeOfTile(const Workload& job, const ReplicaGrid& grid, const TileLoad& tile) {
  const double samples = static_cast<double>(job.batch_size) / grid.world_size();
  Charge<StepTime> time = {
      .owner = LookupAndUpdate(grid.hardware().speeds, tile, samples, grid.places())};
  time.owner[kSync] = SyncSeconds(job, grid, tile);

  // Between the owner and one peer. Both ends are busy with a message.
  const double link = grid.ExchangeCost(tile.place);
  const double ids = tile.MessageBytes(samples) * link + tile.table.slots() * kMessageSeconds;
  const double pooled = tile.ReturnedBytes(samples) * link;
  const double peers = grid.places() - 1;
  time.owner[kIdExchange] = ids * peers / 2;
  time.everyone[kIdExchange] = ids * peers / grid.places() / 2;
  // Half for each end, in each of two directions.
  time.owner[kPooledExchange] = pooled * peers;
  time.everyone[kPooledExchange] = pooled * peers / grid.places();

  if (tile.rows() < tile.table.rows) {
    time.everyone[kIdExchange] += tile.Ids(samples) * kSplitIdSeconds;
    // Partial sums are added up, and their gradient is copied for each block.
    time.everyone[kPooledExchange] += 2 * tile.SumBytes(samples) / grid.hardware().speeds.memory;
  }
  return time;
}

StepTime TimeOfCopy(const Workload& job, const ReplicaGrid& grid, const TableLoad& table) {
  const Speeds& speeds = grid.hardware().speeds;
  const TileLoad whole = WholeOf(table);
  const double samples = static_cast<double>(job.batch_size) / grid.world_size();
  const double gradient_bytes = kFloatBytes * (table.dim + 1) * table.rows;
  StepTime time = LookupAndUpdate(speeds, whole, samples, /*sources=*/1);
  // Every rank looks through the summed gradient, and steps the rows that any rank touched.
  time[kUpdate] +=
      (gradient_bytes + whole.RowsTouchedBy(job.batch_size) * table.RowBytes(table.dim)) /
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
  for (const TableLoad& table : job.tables) {
    if (table.positions > 0) time += ExpansionTime(speeds, table, samples);
  }
  if (grid.world_size() == 1) return time;

  const double latency = speeds.collective_seconds;
  time[kDenseReduce] = DenseExchangeSeconds(job.dense, grid);
  if (job.dense.gathered_floats > 0) {
    // Half of them are gathered, and the other half are gradients to scatter.
    const double bytes = kFloatBytes * job.dense.gathered_floats * job.batch_size / 2;
    time[kDenseReduce] +=
        2 * latency + AllReduceSeconds(bytes, grid.world_size(), grid.WorldCost());
  }
  if (has_copies) time[kTableReduce] = latency;
  if (grid.places() > 1) {
    time[kIdExchange] += latency;
    time[kPooledExchange] = 2 * latency;
  }
  // Counts, row numbers and rows.
  if (grid.replicas() > 1 && job.sync_interval > 0) time[kSync] = 3 * latency / job.sync_interval;
  return time;
}

}  // namespace tessera
