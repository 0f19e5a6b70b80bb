#include "pipeline/train/checkpoint/loose_state.h"

#include <algorithm>
#include <span>

#include "pipeline/train/checkpoint/state_arrays.h"

namespace tessera {
namespace {

LooseState::EarlyBatch DownloadEarlyBatch(const TrainerParts& parts, const BatchSlot& slot) {
  const Matrix pooled = parts.stages.EarlyEmbeddings(slot.batch.size);
  LooseState::EarlyBatch batch = {.global_rows = slot.totals.samples,
                                  .first_row = slot.first_sample,
                                  .rows = pooled.rows,
                                  .stride = pooled.stride,
                                  .pooled = std::vector<float>(pooled.rows * pooled.stride)};
  RunAndWait(parts.device, parts.stages.compute_stream(), [&](StreamHandle handle) {
    parts.device.Copy(pooled.data, batch.pooled.data(), std::span(batch.pooled).size_bytes(),
                      handle);
  });
  return batch;
}

}  // namespace

LooseState CollectLooseState(const TrainerParts& parts, const BatchSlot* looked_up_early) {
  LooseState loose;
  if (looked_up_early != nullptr) loose.early_batch = DownloadEarlyBatch(parts, *looked_up_early);
  if (!parts.shard.sync) return loose;
  Stream& stream = parts.stages.compute_stream();
  loose.differences = parts.shard.sync->FindDifferences(stream);
  RowSet& touched = parts.shard.sync->touched();
  const std::vector<int64_t> counts = touched.Count(stream);
  for (int32_t tile = 0; tile < std::ssize(counts); ++tile) {
    loose.unsynced_rows.push_back(touched.RowsOf(tile, counts[tile], stream));
  }
  return loose;
}

void RestoreUnsyncedRows(const TrainerParts& parts, const CheckpointReader& reader) {
  for (const ShardedTensor& table : parts.shard.StateDict()) {
    const std::string key = UnsyncedRowsKey(table);
    if (table.spread != ShardedTensor::Spread::kTiled || reader.Find(key) == nullptr) continue;
    for (const ShardedTensor::Part& part : table.parts) {
      if (part.data == nullptr) continue;
      const std::vector<int64_t> rows = reader.RowsOf(key, {part.tile.row_begin, part.tile.row_end},
                                                      parts.config.topology.replica_index);
      parts.shard.sync->touched().AddRows(part.local_tile, rows, parts.stages.compute_stream());
    }
  }
}

bool RestoreEarlyBatch(const TrainerParts& parts, const CheckpointReader& reader) {
  const std::vector<EarlyColumns> runs = EarlyColumnsOf(parts.shard, parts.shard.StateDict());
  const auto is_saved = [&](const EarlyColumns& run) { return reader.Find(run.key) != nullptr; };
  if (runs.empty() || !std::ranges::all_of(runs, is_saved)) return false;

  // The share of a global batch that ReadPlan gives this rank.
  const Topology& topology = parts.config.topology;
  const int64_t global_rows =
      std::min(reader.Find(runs.front().key)->rows, parts.config.batch_size);
  const int64_t begin = global_rows * topology.rank / topology.world_size();
  const int64_t end = global_rows * (topology.rank + 1) / topology.world_size();
  if (begin == end) return true;

  const Matrix pooled = parts.stages.EarlyEmbeddings(end - begin);
  std::vector<float> matrix(pooled.rows * pooled.stride);
  std::vector<float> values;
  for (const EarlyColumns& run : runs) {
    values.resize(pooled.rows * run.count);
    reader.Read(run.key, {begin, end, 0, run.count}, std::nullopt, Dtype::kFp32,
                std::as_writable_bytes(std::span(values)));
    for (int64_t row = 0; row < pooled.rows; ++row) {
      std::copy_n(&values[row * run.count], run.count, &matrix[row * pooled.stride + run.begin]);
    }
  }
  RunAndWait(parts.device, parts.stages.compute_stream(), [&](StreamHandle handle) {
    parts.device.Copy(matrix.data(), pooled.data, std::span(matrix).size_bytes(), handle);
  });
  return true;
}

}  // namespace tessera
