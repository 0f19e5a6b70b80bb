#include "pipeline/train/checkpoint/resume.h"

#include <fmt/format.h>

#include <stdexcept>

#include "pipeline/train/checkpoint/input_digests.h"
#include "pipeline/train/checkpoint/key_state.h"
#include "pipeline/train/checkpoint/loading.h"
#include "pipeline/train/checkpoint/loose_state.h"
#include "proto/resumption.h"
#include "serializer/manifest.h"

namespace tessera {
namespace {

void RequireSameJob(const CheckpointReader& reader, const v1::TrainingRecord& job,
                    int64_t total_steps) {
  const v1::TrainingRecord& saved = reader.manifest().training();
  const std::string refusal = WhyNotResumable(saved.spec(), job.spec(), reader.path());
  if (!refusal.empty()) throw std::runtime_error(refusal);
  if (!job.train_files().empty()) {
    const std::vector<std::string> differences = CompareInputs(saved, job);
    if (!differences.empty()) throw std::runtime_error(CannotResume(reader.path(), differences));
  }
  if (reader.manifest().step() <= total_steps) return;
  throw std::runtime_error(
      fmt::format("the job ends at step {}, but its folder has come as far as {}. Raise "
                  "train.epochs or train.max_steps, or choose another --out.",
                  total_steps, reader.path().string()));
}

bool HasSameReplicas(const TrainerParts& parts, const CheckpointReader& reader) {
  return reader.manifest().replicas() == parts.config.topology.replica_count();
}

// A job that no longer stashes gradients drops the one that waits, as it would at its end.
bool KeepsStash(const TrainerParts& parts, const CheckpointReader& reader,
                const ShardedTensor& parameter) {
  const std::vector<StateArray> arrays = ArraysOf(parameter, parts.config, {.stash = true});
  return parts.config.pipeline.stashes_gradients &&
         reader.Find(arrays.back().tensor.name) != nullptr;
}

// Returns whether the next batch has been looked up.
bool LoadState(const TrainerParts& parts, const CheckpointReader& reader, const Headway& headway) {
  Stream& stream = parts.stages.compute_stream();
  parts.shard.Initialize(parts.device, parts.config.seed, stream);
  const std::vector<ShardedTensor> state_dict = parts.shard.StateDict();
  const v1::TrainingRecord& record = reader.manifest().training();
  const bool has_stash = KeepsStash(parts, reader, state_dict.back());
  parts.shard.counters = {.sparse_steps_before = record.sparse_steps() - reader.manifest().step(),
                          .dense_steps = record.dense_steps(),
                          .has_stash = has_stash};

  TensorLoader loader;
  for (const ShardedTensor& tensor : state_dict) {
    const std::vector<StateArray> arrays = ArraysOf(tensor, parts.config, {.stash = has_stash});
    std::optional<int32_t> replica;
    if (tensor.spread == ShardedTensor::Spread::kTiled && HasSameReplicas(parts, reader)) {
      replica = parts.config.topology.replica_index;
    }
    for (const ShardedTensor::Part& part : tensor.parts) {
      if (part.data != nullptr) loader.Add(part, arrays, {tensor.info.rows}, replica);
    }
    if (tensor.keys != nullptr) RestoreKeys(tensor, reader, reader.manifest().step(), headway);
  }
  loader.Load(reader, parts.device, stream, headway);

  if (parts.shard.sync && HasSameReplicas(parts, reader)) RestoreUnsyncedRows(parts, reader);
  return parts.config.pipeline.kind == PipelineKind::kSemiSync && RestoreEarlyBatch(parts, reader);
}

// On other workers, a rank's own sums start again.
void RestoreSyncs(const TrainerParts& parts, const CheckpointReader& reader,
                  v1::TrainingRecord& record) {
  v1::Progress& progress = *record.mutable_progress();
  if (!parts.shard.sync) return progress.clear_sync();
  const Topology& topology = parts.config.topology;
  SyncStats& stats = parts.shard.sync->stats();
  stats = {.syncs = progress.sync().syncs()};
  if (!HasSameReplicas(parts, reader) || record.syncs_size() != topology.world_size()) return;
  const v1::SyncProgress& own = record.syncs(topology.rank);
  *progress.mutable_sync() = own;
  stats = {own.syncs(),   own.rows(),          own.bytes(),
           own.seconds(), own.squared_drift(), own.squared_average()};
}

}  // namespace

std::optional<StartingPoint> Resume(const TrainerParts& parts, const v1::TrainingRecord& job,
                                    int64_t total_steps) {
  const std::filesystem::path folder = parts.assignment.out_dir();
  bool is_looked_up_early = false;
  const Loaded loaded = LoadNewestWhole(
      parts, [&folder] { return ListCheckpoints(folder); },
      [&](const CheckpointReader& reader, const Headway& headway) {
        RequireSameJob(reader, job, total_steps);
        is_looked_up_early = LoadState(parts, reader, headway);
      });
  if (!loaded.reader) {
    if (loaded.passed_over.empty()) return std::nullopt;
    throw std::runtime_error(fmt::format(
        "no checkpoint in {} is whole.{} Put back a copy, or remove {} to start again.",
        folder.string(), DescribeDamage(loaded.passed_over), (folder / "checkpoints").string()));
  }
  if (is_looked_up_early) parts.stages.AssumeEarlyLookUp();

  const v1::CheckpointManifest& manifest = loaded.reader->manifest();
  StartingPoint resumed = {.record = manifest.training()};
  v1::Checkpoint& checkpoint = resumed.checkpoint.emplace();
  checkpoint.set_step(manifest.step());
  checkpoint.set_path(loaded.reader->path());
  checkpoint.set_bytes(PartBytesOf(manifest));
  if (manifest.has_base()) checkpoint.set_base_step(manifest.base().step());
  RestoreSyncs(parts, *loaded.reader, resumed.record);
  resumed.record.mutable_progress()->set_step(manifest.step());

  v1::Origin& origin = *resumed.record.mutable_progress()->mutable_origin();
  origin.set_resumed_step(manifest.step());
  ReportDamage(loaded.passed_over, origin);
  for (const DamagedCandidate& damaged : loaded.passed_over) {
    if (parts.lease != nullptr) parts.lease->SetAside(damaged.checkpoint);
  }
  return resumed;
}

}  // namespace tessera
