#include "pipeline/train/batch_slot.h"

#include <algorithm>

namespace tessera {

void Wishes::Merge(const Wishes& other) {
  stop = std::max(stop, other.stop);
  if (other.sync_schedule.revision > sync_schedule.revision) sync_schedule = other.sync_schedule;
  checkpoint = std::max(checkpoint, other.checkpoint);
}

BatchTotals& BatchTotals::operator+=(const BatchTotals& other) {
  samples += other.samples;
  weight += other.weight;
  bad_rows += other.bad_rows;
  dropped_ids += other.dropped_ids;
  wrapped_ids += other.wrapped_ids;
  return *this;
}

DenseInputs::DenseInputs(Device& device, int64_t max_rows, int64_t features)
    : columns_(features),
      labels_offset_(RoundUp(max_rows * features, 16)),
      weights_offset_(labels_offset_ + RoundUp(max_rows, 16)),
      memory_(device, (weights_offset_ + max_rows) * sizeof(float)) {}

void DenseInputs::Fill(const Batch& batch, double global_weight) {
  auto* host = memory_.host<float>();
  std::ranges::copy(batch.dense, host);
  std::ranges::copy(batch.labels, host + labels_offset_);
  const double scale = global_weight > 0 ? 1 / global_weight : 0;
  std::ranges::transform(batch.weights, host + weights_offset_,
                         [scale](float weight) { return static_cast<float>(weight * scale); });
}

BatchSlot::BatchSlot(Device& device, const Shard& shard, const JobConfig& config)
    : routes_sent_ahead(shard.routes_sent_ahead().size()),
      dense(device, config.max_rank_batch_size(), config.model->dense_features()),
      results(device, config.max_rank_batch_size() * sizeof(float), Memory::kStaging),
      uploaded(device.NewEvent()),
      exchanged(device.NewEvent()),
      sorted(device.NewEvent()),
      looked_up(device.NewEvent()),
      done(device.NewEvent()) {
  for (size_t index = 0; index < shard.routes.size(); ++index) {
    sparse.emplace_back(device, shard.routes[index], shard.tables, shard.ProcessorsOf(index));
  }
}

std::vector<BatchSlot> NewBatchSlots(size_t count, Device& device, const Shard& shard,
                                     const JobConfig& config) {
  std::vector<BatchSlot> slots;
  slots.reserve(count);
  while (slots.size() < count) {
    slots.emplace_back(device, shard, config);
  }
  return slots;
}

}  // namespace tessera
