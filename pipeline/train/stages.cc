#include "pipeline/train/stages.h"

namespace tessera {

Stages::Stages(Device& device, const Groups& groups, const JobConfig& config, Shard& shard)
    : device_(device),
      groups_(groups),
      config_(config),
      shard_(shard),
      embeddings_(device, shard.route, shard.tables, *groups.embeddings,
                  config.max_rank_batch_size()),
      logit_gradients_(device, config.max_rank_batch_size() * sizeof(float)),
      gradients_ready_(device.NewEvent()),
      gradients_reduced_(device.NewEvent()),
      copy_(device.NewStream(StreamRole::kCopy)),
      ids_(device.NewStream(StreamRole::kIds)),
      reduce_(device.NewStream(StreamRole::kReduce)),
      compute_(device.NewStream(StreamRole::kCompute)) {}

void Stages::SendIds(BatchSlot& slot, Pass pass) {
  copy_->Run([&slot](StreamHandle stream) {
    slot.sparse.Upload(stream);
    slot.dense.Upload(stream);
  });
  copy_->Record(*slot.uploaded);

  ids_->Wait(*slot.uploaded);
  ids_->Run([this, &slot](StreamHandle stream) { slot.sparse.Exchange(*groups_.ids, stream); });
  ids_->Record(*slot.exchanged);
  if (pass == Pass::kScore) return;
  ids_->Run([&slot](StreamHandle stream) { slot.sparse.Sort(stream); });
  ids_->Record(*slot.sorted);
}

void Stages::Compute(BatchSlot& slot, Pass pass) {
  compute_->Wait(*slot.exchanged);
  compute_->Run([this, &slot](StreamHandle stream) { embeddings_.Forward(slot.sparse, stream); });
  if (pass == Pass::kTrain) {
    Train(slot);
  } else {
    Score(slot);
  }
  compute_->Record(*slot.done);
}

void Stages::Train(BatchSlot& slot) {
  compute_->Run([this, &slot](StreamHandle stream) {
    const ReplayKey key = {&slot, slot.batch.size};
    device_.Replay(key, [this, &slot](StreamHandle in) { ForwardAndBackward(slot, in); }, stream);
    embeddings_.ReturnGradients(slot.sparse, stream);
  });

  // The dense gradients travel while the tables are updated.
  const bool has_peers = groups_.dense->size() > 1;
  if (has_peers) {
    compute_->Record(*gradients_ready_);
    reduce_->Wait(*gradients_ready_);
    reduce_->Run([this](StreamHandle stream) {
      const std::span<float> sums = shard_.parameters.gradients_and_loss();
      groups_.dense->AllReduce(sums.data(), std::ssize(sums), stream);
    });
    reduce_->Record(*gradients_reduced_);
  }

  compute_->Wait(*slot.sorted);
  compute_->Run([this, &slot](StreamHandle stream) {
    embeddings_.Update(slot.sparse, config_.sparse_optimizer.At(slot.step + 1), stream);
  });

  if (has_peers) compute_->Wait(*gradients_reduced_);
  compute_->Run([this, &slot](StreamHandle stream) {
    shard_.parameters.Update(config_.dense_optimizer.At(slot.step + 1), stream);
    device_.Copy(shard_.parameters.loss(), slot.results.data(), sizeof(float), stream);
  });
}

void Stages::Score(BatchSlot& slot) {
  compute_->Run([this, &slot](StreamHandle stream) {
    const int64_t rows = slot.batch.size;
    if (rows == 0) return;
    const float* logits =
        shard_.model->Forward(slot.dense.features(rows), embeddings_.Pooled(rows), stream);
    device_.Copy(logits, slot.results.data(), rows * sizeof(float), stream);
  });
}

// Depends on nothing but the slot's address and its number of rows, so that it can be replayed.
void Stages::ForwardAndBackward(const BatchSlot& slot, StreamHandle stream) {
  const int64_t rows = slot.batch.size;
  if (rows == 0) {
    const std::span<float> sums = shard_.parameters.gradients_and_loss();
    device_.Zero(sums.data(), sums.size_bytes(), stream);
    return;
  }
  Model& model = *shard_.model;
  const float* logits = model.Forward(slot.dense.features(rows), embeddings_.Pooled(rows), stream);
  const Matrix gradients = {logit_gradients_.data<float>(), rows, 1, 1};
  device_.kernels().WeightedLogisticLoss(logits, slot.dense.labels(), slot.dense.loss_weights(),
                                         rows, gradients.data, shard_.parameters.loss(), stream);
  model.Backward(gradients, embeddings_.Gradients(rows), stream);
}

}  // namespace tessera
