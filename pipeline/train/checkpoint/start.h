#pragma once

#include <cstdint>
#include <optional>

#include "pipeline/data/dataset.h"
#include "pipeline/train/checkpoint/trainer_parts.h"
#include "proto/checkpoint.pb.h"

namespace tessera {

struct StartingPoint {
  std::optional<v1::Checkpoint> checkpoint;  // The job's own, if it resumes.
  // That one's, with this rank's `progress.sync`. In any case it has this attempt's
  // `progress.origin`.
  v1::TrainingRecord record;
};

// What every checkpoint of this attempt says of the job. Only rank 0 looks at the files.
v1::TrainingRecord DescribeJob(const TrainerParts& parts, const Dataset& train_data);

// Fills the shard from the job's newest whole checkpoint, or else as the job's `init` says. Every
// rank calls both.
StartingPoint RestoreOrInitialize(const TrainerParts& parts, const v1::TrainingRecord& job,
                                  int64_t total_steps);

}  // namespace tessera
