#include "pipeline/train/stages.h"

#include <utility>

namespace tessera {

using enum StreamRole;

Stages::Stages(Device& device, const Groups& groups, const JobConfig& config, Shard& shard,
               Beat beat)
    : config_(config),
      shard_(shard),
      beat_(std::move(beat)),
      work_(device, groups, config, shard),
      trace_(device, config.trace_steps),
      tables_updated_(device.NewEvent()),
      gradients_ready_(device.NewEvent()),
      gradients_reduced_(device.NewEvent()) {
  if (shard.routes.back().timing == Timing::kInStep) {
    in_step_router_.emplace(device, shard, config.topology, *groups.step_sizes);
  }
  for (const StreamRole role : {kCopy, kIds, kCompute, kReduce, kLookup}) {
    streams_.push_back(device.NewStream(role));
  }
}

// The stage is a template argument, so that the closure is small enough to need no allocation.
template <const Stages::Stage& kStage>
void Stages::Run(BatchSlot& slot) {
  beat_(kStage.name);
  stream(kStage.role).Run([this, &slot](StreamHandle handle) {
    const auto issue = [&] { (work_.*kStage.work)(slot, handle); };
    if (slot.pass == Pass::kScore) return issue();
    trace_.Span(kStage.name, kStage.role, slot.step, handle, issue);
  });
}

namespace {

constexpr Stages::Stage kUpload = {"upload", kCopy, &StageWork::Upload};
constexpr Stages::Stage kExchangeIds = {"exchange ids", kIds, &StageWork::ExchangeIds};
constexpr Stages::Stage kSortIds = {"sort ids", kIds, &StageWork::SortIds};
constexpr Stages::Stage kLookUpEarly = {"look up", kLookup, &StageWork::LookUpEarly};
constexpr Stages::Stage kLookUp = {"look up", kCompute, &StageWork::LookUp};
constexpr Stages::Stage kPredict = {"predict", kCompute, &StageWork::Predict};
constexpr Stages::Stage kDense = {"dense", kCompute, &StageWork::ForwardAndBackward};
constexpr Stages::Stage kReturn = {"return gradients", kCompute, &StageWork::ReturnGradients};
constexpr Stages::Stage kAllReduce = {"all-reduce", kReduce, &StageWork::ReduceDense};
constexpr Stages::Stage kUpdateTables = {"update tables", kCompute, &StageWork::UpdateTables};
constexpr Stages::Stage kUpdateDense = {"update dense", kCompute, &StageWork::UpdateReplicated};

}  // namespace

void Stages::SendIds(BatchSlot& slot, Pass pass) {
  slot.pass = pass;
  slot.is_looked_up_early = false;
  Run<kUpload>(slot);
  stream(kCopy).Record(*slot.uploaded);

  stream(kIds).Wait(*slot.uploaded);
  Run<kExchangeIds>(slot);
  stream(kIds).Record(*slot.exchanged);
  if (pass == Pass::kScore) return;
  Run<kSortIds>(slot);
  stream(kIds).Record(*slot.sorted);
}

void Stages::Train(BatchSlot& slot, BatchSlot* next) {
  Stream& compute = stream(kCompute);
  if (std::exchange(assumes_early_lookup_, false)) {
    slot.is_looked_up_early = true;
    slot.pooled_copy = 1 - pooled_copy_;
  }
  LookUp(slot);
  const bool looks_ahead = next != nullptr && config_.pipeline.kind == PipelineKind::kSemiSync &&
                           slot.step >= config_.pipeline.start_batch;
  if (looks_ahead) LookUpEarly(*next);
  Run<kDense>(slot);
  // Sequences' gradients are summed by id before they leave.
  compute.Wait(*slot.sorted);
  Run<kReturn>(slot);

  // The dense gradients travel while the tables are updated.
  const bool has_peers = config_.topology.world_size() > 1;
  if (has_peers) {
    compute.Record(*gradients_ready_);
    stream(kReduce).Wait(*gradients_ready_);
    Run<kAllReduce>(slot);
    stream(kReduce).Record(*gradients_reduced_);
  }
  // The next batch misses exactly this update, however the streams are timed.
  if (looks_ahead) compute.Wait(*next->looked_up);
  Run<kUpdateTables>(slot);
  if (has_peers) compute.Wait(*gradients_reduced_);
  Run<kUpdateDense>(slot);
  compute.Record(*slot.done);

  const int64_t interval = slot.wishes.sync_schedule.interval;
  if (shard_.sync && interval > 0 && slot.step % interval == 0) {
    beat_("sync");
    shard_.SyncReplicas(slot.step, compute);
  }
}

void Stages::Score(BatchSlot& slot) {
  LookUp(slot);
  Run<kPredict>(slot);
  stream(kCompute).Record(*slot.done);
}

// Scoring takes the copy of the batch last trained, and so spares one that was looked up early.
void Stages::LookUp(BatchSlot& slot) {
  if (slot.is_looked_up_early) {
    pooled_copy_ = slot.pooled_copy;
  } else {
    slot.pooled_copy = pooled_copy_;
  }
  if (in_step_router_) in_step_router_->Prepare(slot, stream(kCompute));
  stream(kCompute).Wait(*slot.exchanged);
  Run<kLookUp>(slot);
}

void Stages::LookUpEarly(BatchSlot& next) {
  next.is_looked_up_early = true;
  next.pooled_copy = 1 - pooled_copy_;
  stream(kCompute).Record(*tables_updated_);
  stream(kLookup).Wait(*tables_updated_);
  stream(kLookup).Wait(*next.exchanged);
  Run<kLookUpEarly>(next);
  stream(kLookup).Record(*next.looked_up);
}

}  // namespace tessera
