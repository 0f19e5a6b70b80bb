#pragma once

#include <optional>

#include "pipeline/train/checkpoint/start.h"

namespace tessera {

// Restores all state from the newest whole checkpoint in the job's folder, and sets newer, damaged
// ones aside. Returns nothing if the folder has none. Every rank calls it.
//
// `job` describes this job, with its files on rank 0. Throws if that differs from the checkpoint's
// or ends before it, and if all checkpoints are damaged; the folder then stays as it is.
std::optional<StartingPoint> Resume(const TrainerParts& parts, const v1::TrainingRecord& job,
                                    int64_t total_steps);

}  // namespace tessera
