#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/train/checkpoint/downloader.h"
#include "pipeline/train/checkpoint/lockstep.h"
#include "pipeline/train/checkpoint/trainer_parts.h"
#include "proto/checkpoint.pb.h"

namespace tessera {

// One rank's work for one checkpoint.
struct SaveTask {
  // Rank 0's lacks only what the ranks add and what FolderLease::Commit fills in.
  v1::CheckpointManifest manifest;
  v1::SyncProgress own_syncs;
  std::vector<StateTensor> tensors;
  std::vector<Piece> pieces;
  std::function<void(const ChunkSink&)> pour;
};

// The same on every rank, but for the time.
struct SaveOutcome {
  bool is_committed = false;
  // With a commit, it is about older checkpoints that could not be removed.
  std::string error;
  std::string id;
  int64_t bytes = 0;
  // When this rank heard of the commit. Removing older checkpoints can take seconds more.
  std::chrono::steady_clock::time_point durable_at;
};

// Writes this rank's part, and on rank 0 then commits and applies retention. Every rank calls it,
// and it uses only the group `saves`, the lease and the assignment, so it can run beside training.
// A failure of the file system is an outcome. Throws NotFinite and PeerError.
SaveOutcome SaveCheckpoint(SaveTask task, const TrainerParts& parts, const Headway& beat);

}  // namespace tessera
