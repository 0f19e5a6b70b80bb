#include "pipeline/train/stage_work.h"

#include <ranges>

namespace tessera {
namespace {

Timing TimingOf(const RoutedBatch& part) {
  return part.route().timing;
}

}  // namespace

StageWork::StageWork(Device& device, const Groups& groups, const JobConfig& config, Shard& shard)
    : device_(device),
      groups_(groups),
      config_(config),
      shard_(shard),
      embeddings_(device, shard.routes, config.max_rank_batch_size(),
                  config.pipeline.kind == PipelineKind::kSemiSync ? 2 : 1),
      logit_gradients_(device, config.max_rank_batch_size() * sizeof(float)) {}

void StageWork::Upload(BatchSlot& slot, StreamHandle stream) {
  for (RoutedBatch& part : slot.sent_ahead()) {
    part.Upload(stream);
  }
  slot.dense.Upload(stream);
}

void StageWork::ExchangeIds(BatchSlot& slot, StreamHandle stream) {
  for (RoutedBatch& part : slot.sent_ahead()) {
    part.Exchange(*groups_.ids, stream);
  }
}

void StageWork::SortIds(BatchSlot& slot, StreamHandle stream) {
  if (TimingOf(slot.sparse.front()) == Timing::kAhead) slot.sparse.front().Sort(stream);
}

void StageWork::LookUpEarly(BatchSlot& slot, StreamHandle stream) {
  if (TimingOf(slot.sparse.front()) != Timing::kAhead) return;
  embeddings_.Forward(slot.sparse.front(), slot.pooled_copy, *groups_.early_lookup, stream);
}

void StageWork::LookUp(BatchSlot& slot, StreamHandle stream) {
  for (RoutedBatch& part : slot.sparse) {
    if (TimingOf(part) == Timing::kAhead && slot.is_looked_up_early) continue;
    if (TimingOf(part) == Timing::kInStep) {
      part.Upload(stream);
      part.Exchange(*groups_.embeddings, stream);
    }
    embeddings_.Forward(part, slot.pooled_copy, *groups_.embeddings, stream);
  }
}

void StageWork::Predict(BatchSlot& slot, StreamHandle stream) {
  const int64_t rows = slot.batch.size;
  const float* logits = shard_.model->Forward(slot.dense.features(rows),
                                              embeddings_.Pooled(slot.pooled_copy, rows), stream);
  device_.Copy(logits, slot.results.data(), rows * sizeof(float), stream);
}

void StageWork::ForwardAndBackward(BatchSlot& slot, StreamHandle stream) {
  // Gathering and scattering units are collectives, which a replay cannot hold.
  if (shard_.parameters.layout().is_sharded()) return RunModel(slot, stream);
  const ReplayKey key = {&slot, embeddings_.Pooled(slot.pooled_copy, 0).data, slot.batch.size};
  device_.Replay(key, [this, &slot](StreamHandle in) { RunModel(slot, in); }, stream);
}

// Depends on nothing but the replay's key.
void StageWork::RunModel(const BatchSlot& slot, StreamHandle stream) {
  const int64_t rows = slot.batch.size;
  Model& model = *shard_.model;
  const float* logits =
      model.Forward(slot.dense.features(rows), embeddings_.Pooled(slot.pooled_copy, rows), stream);
  const Matrix gradients = {logit_gradients_.data<float>(), rows, 1, 1};
  device_.kernels().WeightedLogisticLoss(logits, slot.dense.labels(), slot.dense.loss_weights(),
                                         rows, gradients.data, shard_.parameters.loss(), stream);
  model.Backward(gradients, embeddings_.Gradients(rows), stream);
}

void StageWork::ReturnGradients(BatchSlot& slot, StreamHandle stream) {
  for (RoutedBatch& part : std::views::reverse(slot.sparse)) {
    embeddings_.ReturnGradients(part, *groups_.embeddings, stream);
    if (TimingOf(part) == Timing::kAhead) continue;
    part.Sort(stream);
    UpdateRows(part, slot.step, stream);
  }
}

void StageWork::ReduceDense(BatchSlot& /*slot*/, StreamHandle stream) {
  const std::span<float> sums = shard_.parameters.replicated_gradients_and_loss();
  groups_.dense->AllReduce(sums.data(), std::ssize(sums), stream);
}

void StageWork::UpdateTables(BatchSlot& slot, StreamHandle stream) {
  if (TimingOf(slot.sparse.front()) != Timing::kAhead) return;
  UpdateRows(slot.sparse.front(), slot.step, stream);
}

void StageWork::UpdateRows(const RoutedBatch& part, int64_t batch, StreamHandle stream) {
  const int replicas = config_.topology.replica_count();
  embeddings_.Update(part, config_.sparse_optimizer.ShardedAt(SparseStep(batch), replicas), stream);
  shard_.NoteUpdate(part.lookup(), stream);
}

void StageWork::UpdateReplicated(BatchSlot& slot, StreamHandle stream) {
  const std::span<float> sums = shard_.tables.replicated_gradients();
  if (!sums.empty()) {
    groups_.dense->AllReduce(sums.data(), std::ssize(sums), stream);
    device_.kernels().UpdateReplicatedRows(
        shard_.tables.tiles(), config_.sparse_optimizer.At(SparseStep(slot.step)), stream);
  }
  UpdateDense(slot.step, stream);
  device_.Copy(shard_.parameters.loss(), slot.results.data(), sizeof(float), stream);
}

void StageWork::UpdateDense(int64_t batch, StreamHandle stream) {
  const PipelineConfig& pipeline = config_.pipeline;
  OptimizerCounters& counters = shard_.counters;
  if (counters.has_stash) {
    shard_.parameters.UpdateFromStash(config_.dense_optimizer.At(++counters.dense_steps), stream);
  }
  counters.has_stash = pipeline.stashes_gradients && batch >= pipeline.start_batch;
  if (counters.has_stash) {
    shard_.parameters.StashGradients(stream);
  } else {
    shard_.parameters.Update(config_.dense_optimizer.At(++counters.dense_steps), stream);
  }
}

int64_t StageWork::SparseStep(int64_t batch) const {
  return shard_.counters.sparse_steps_before + batch + 1;
}

}  // namespace tessera
