#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "pipeline/embedding/row_set.h"
#include "pipeline/train/checkpoint/key_state.h"
#include "pipeline/train/checkpoint/state_arrays.h"
#include "serializer/pieces.h"

namespace tessera {

// Where some consecutive bytes of a part come from.
struct Extent {
  std::span<const std::byte> array;
  bool is_on_host = false;
  // If there are any, only these rows of the array, which is then in device memory.
  std::span<const int64_t> rows;
  int64_t width = 0;
  Dtype dtype = Dtype::kFp32;

  int64_t row_bytes() const { return width * SizeOf(dtype); }
  int64_t bytes() const {
    return rows.empty() ? std::ssize(array) : std::ssize(rows) * row_bytes();
  }
};

// What a rank has to save beside its shard's arrays.
struct LooseState {
  // Under semi-sync, this rank's rows of the batch that was looked up early.
  struct EarlyBatch {
    int64_t global_rows = 0;
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t stride = 0;
    std::vector<float> pooled;
  };

  // With replicas, for each local tile.
  std::vector<RowSelection> differences;
  std::vector<std::vector<int64_t>> unsynced_rows;
  std::optional<EarlyBatch> early_batch;
};

// One rank's share of a checkpoint. What several ranks hold is divided among them: the replicas
// each save a band of a tile's rows, and beyond it the rows in which they may differ.
class PartPlan {
 public:
  // `changes` has each local tile's for an incremental checkpoint, and is null for a full one. The
  // extents point into the arguments and into this object.
  PartPlan(const Shard& shard, const JobConfig& config, const LooseState& loose,
           const std::vector<RowSelection>* changes);
  PartPlan(const PartPlan&) = delete;

  // Adds this rank's entries of a keyed table's map.
  void AddKeys(KeyLists lists);

  // The same on every rank.
  const std::vector<StateTensor>& tensors() const { return tensors_; }
  const std::vector<Piece>& pieces() const { return pieces_; }
  // In the order in which PartWriter takes them.
  const std::vector<Extent>& extents() const { return extents_; }
  int64_t bytes() const { return bytes_; }

 private:
  // One of this rank's parts of a tensor.
  struct Held {
    const ShardedTensor::Part& part;
    const std::vector<StateArray>& arrays;
    const std::vector<int32_t>& indices;  // Each array's, among `tensors_`.
  };

  int32_t AddTensor(StateTensor tensor);
  void AddTile(const Held& held, const LooseState& loose, const std::vector<RowSelection>* changes);
  void AddCopy(const Held& held);
  void AddUnsyncedRows(const ShardedTensor& table, const LooseState& loose);
  void AddStepCount(const ShardedTensor& parameter, int64_t steps);
  void AddEarlyBatch(const EarlyColumns& columns, const LooseState::EarlyBatch& batch);

  // Rows count from the part's first.
  void AddBand(const Held& held, int64_t begin, int64_t end, std::optional<int32_t> replica);
  void AddListed(const Held& held, std::span<const int64_t> rows, std::optional<int32_t> replica);
  void AddExtent(const Extent& extent);

  const Topology& topology_;
  std::vector<StateTensor> tensors_;
  std::vector<Piece> pieces_;
  std::vector<Extent> extents_;
  int64_t bytes_ = 0;
  int64_t bands_dealt_ = 0;
  std::deque<std::vector<int64_t>> row_lists_;
  std::deque<std::vector<float>> host_values_;
  std::deque<KeyLists> key_lists_;
};

}  // namespace tessera
