#include "pipeline/train/checkpoint/part_plan.h"

#include <algorithm>
#include <utility>

namespace tessera {
namespace {

// A tensor that all ranks hold is dealt out in bands of no fewer elements, to keep manifests short.
constexpr int64_t kLeastBandElements = 1 << 20;

template <typename Values>
Extent OnHost(const Values& values) {
  return {.array = std::as_bytes(std::span(values)), .is_on_host = true};
}

Extent WholeArray(const ShardedTensor::Part& part, const StateArray& array) {
  Extent extent = {.width = ValuesPerRow(array.tensor, AreaOf(part.tile)),
                   .dtype = array.tensor.dtype};
  const auto* data = static_cast<const std::byte*>(part.*array.data);
  extent.array = {data, data + part.tile.rows() * extent.row_bytes()};
  return extent;
}

}  // namespace

PartPlan::PartPlan(const Shard& shard, const JobConfig& config, const LooseState& loose,
                   const std::vector<RowSelection>* changes)
    : topology_(config.topology) {
  const std::vector<ShardedTensor> state_dict = shard.StateDict();
  for (const ShardedTensor& tensor : state_dict) {
    const std::vector<StateArray> arrays =
        ArraysOf(tensor, config, {.stash = shard.counters.has_stash});
    std::vector<int32_t> indices;
    indices.reserve(arrays.size());
    for (const StateArray& array : arrays) {
      indices.push_back(AddTensor(array.tensor));
    }
    for (const ShardedTensor::Part& part : tensor.parts) {
      if (part.data == nullptr) continue;
      const Held held = {part, arrays, indices};
      switch (tensor.spread) {
        case ShardedTensor::Spread::kTiled:
          AddTile(held, loose, changes);
          break;
        case ShardedTensor::Spread::kSplit:
          AddBand(held, 0, part.tile.rows(), std::nullopt);
          break;
        case ShardedTensor::Spread::kCopied:
          AddCopy(held);
          break;
      }
    }
    if (tensor.spread == ShardedTensor::Spread::kTiled && topology_.replica_count() > 1) {
      AddUnsyncedRows(tensor, loose);
    }
    if (tensor.table.empty() && config.optimizers.dense.kind != OptimizerKind::kSgd) {
      AddStepCount(tensor, shard.counters.dense_steps);
    }
  }
  if (!loose.early_batch) return;
  for (const EarlyColumns& columns : EarlyColumnsOf(shard, state_dict)) {
    AddEarlyBatch(columns, *loose.early_batch);
  }
}

void PartPlan::AddKeys(KeyLists lists) {
  const KeyLists& kept = key_lists_.emplace_back(std::move(lists));
  Piece piece = {.area = {0, kept.size, 0, 1}};
  for (const std::string& name : kept.names) {
    piece.tensors.push_back(AddTensor(IntegerList(name, kept.size)));
  }
  if (kept.rows.empty()) return;
  if (std::ssize(kept.rows) < kept.size) {
    piece.listed_rows = std::ssize(kept.rows);
    AddExtent(OnHost(kept.rows));
  }
  pieces_.push_back(piece);
  for (const std::vector<int64_t>& values : kept.values) {
    AddExtent(OnHost(values));
  }
}

int32_t PartPlan::AddTensor(StateTensor tensor) {
  tensors_.push_back(std::move(tensor));
  return static_cast<int32_t>(tensors_.size() - 1);
}

void PartPlan::AddTile(const Held& held, const LooseState& loose,
                       const std::vector<RowSelection>* changes) {
  const int64_t rows = held.part.tile.rows();
  const int replica = topology_.replica_index;
  const int64_t begin = rows * replica / topology_.replica_count();
  const int64_t end = rows * (replica + 1) / topology_.replica_count();
  const int32_t tile = held.part.local_tile;
  if (changes == nullptr || (*changes)[tile].is_whole) {
    AddBand(held, begin, end, std::nullopt);
  } else {
    const std::vector<int64_t>& changed = (*changes)[tile].rows;
    AddListed(held,
              {std::ranges::lower_bound(changed, begin), std::ranges::lower_bound(changed, end)},
              std::nullopt);
  }

  if (loose.differences.empty()) return;
  if (loose.differences[tile].is_whole) {
    AddBand(held, 0, begin, replica);
    AddBand(held, end, rows, replica);
  } else {
    std::vector<int64_t>& outside = row_lists_.emplace_back(loose.differences[tile].rows);
    std::erase_if(outside, [&](int64_t row) { return row >= begin && row < end; });
    AddListed(held, outside, replica);
  }
}

void PartPlan::AddCopy(const Held& held) {
  const Tile& tile = held.part.tile;
  const int64_t bands = std::clamp<int64_t>(tile.rows() * tile.width() / kLeastBandElements, 1,
                                            topology_.world_size());
  for (int64_t band = 0; band < bands; ++band) {
    if (bands_dealt_++ % topology_.world_size() != topology_.rank) continue;
    AddBand(held, tile.rows() * band / bands, tile.rows() * (band + 1) / bands, std::nullopt);
  }
}

void PartPlan::AddUnsyncedRows(const ShardedTensor& table, const LooseState& loose) {
  const int64_t rows = table.info.rows;
  const int32_t index =
      AddTensor({.name = UnsyncedRowsKey(table), .shape = {rows, 0}, .rows = rows, .columns = 0});
  for (const ShardedTensor::Part& part : table.parts) {
    // Tiles side by side have the same rows updated.
    if (part.data == nullptr || part.tile.column_begin > 0 || loose.unsynced_rows.empty()) continue;
    const std::vector<int64_t>& listed = loose.unsynced_rows[part.local_tile];
    if (listed.empty()) continue;
    pieces_.push_back({.tensors = {index},
                       .area = {part.tile.row_begin, part.tile.row_end},
                       .replica = topology_.replica_index,
                       .listed_rows = std::ssize(listed)});
    AddExtent(OnHost(listed));
  }
}

// Only torch.optim needs these. A resume takes the exact count from the manifest.
void PartPlan::AddStepCount(const ShardedTensor& parameter, int64_t steps) {
  const int32_t index =
      AddTensor({.name = OptimizerStateKey(parameter.info.name, "step"), .rows = 1});
  if (topology_.rank != 0) return;
  pieces_.push_back({.tensors = {index}, .area = {0, 1, 0, 1}});
  AddExtent(OnHost(host_values_.emplace_back(1, static_cast<float>(steps))));
}

void PartPlan::AddEarlyBatch(const EarlyColumns& columns, const LooseState::EarlyBatch& batch) {
  const int32_t index = AddTensor({.name = columns.key,
                                   .shape = {batch.global_rows, columns.count},
                                   .rows = batch.global_rows,
                                   .columns = columns.count});
  if (batch.rows == 0) return;
  std::vector<float>& values = host_values_.emplace_back(batch.rows * columns.count);
  for (int64_t row = 0; row < batch.rows; ++row) {
    std::copy_n(&batch.pooled[row * batch.stride + columns.begin], columns.count,
                &values[row * columns.count]);
  }
  pieces_.push_back({.tensors = {index},
                     .area = {batch.first_row, batch.first_row + batch.rows, 0, columns.count}});
  AddExtent(OnHost(values));
}

void PartPlan::AddBand(const Held& held, int64_t begin, int64_t end,
                       std::optional<int32_t> replica) {
  if (begin == end) return;
  Rectangle area = AreaOf(held.part.tile);
  area.row_end = area.row_begin + end;
  area.row_begin += begin;
  pieces_.push_back({held.indices, area, replica});
  for (const StateArray& array : held.arrays) {
    Extent extent = WholeArray(held.part, array);
    extent.array =
        extent.array.subspan(begin * extent.row_bytes(), area.rows() * extent.row_bytes());
    AddExtent(extent);
  }
}

void PartPlan::AddListed(const Held& held, std::span<const int64_t> rows,
                         std::optional<int32_t> replica) {
  if (rows.empty()) return;
  pieces_.push_back({held.indices, AreaOf(held.part.tile), replica, std::ssize(rows)});
  AddExtent(OnHost(rows));
  for (const StateArray& array : held.arrays) {
    Extent extent = WholeArray(held.part, array);
    extent.rows = rows;
    AddExtent(extent);
  }
}

void PartPlan::AddExtent(const Extent& extent) {
  extents_.push_back(extent);
  bytes_ += extent.bytes();
}

}  // namespace tessera
