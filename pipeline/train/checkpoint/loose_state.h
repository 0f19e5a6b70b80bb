#pragma once

// The state that replicas and semi-sync keep between steps, on its way to and from a checkpoint.

#include "pipeline/train/checkpoint/part_plan.h"
#include "pipeline/train/checkpoint/trainer_parts.h"
#include "serializer/checkpoint_reader.h"

namespace tessera {

// Every rank calls it.
LooseState CollectLooseState(const TrainerParts& parts, const BatchSlot* looked_up_early);

// For a checkpoint of as many replicas as the job has, and more than one.
void RestoreUnsyncedRows(const TrainerParts& parts, const CheckpointReader& reader);

// Fills Stages::EarlyEmbeddings. False, on all ranks alike, if the checkpoint has no such batch.
bool RestoreEarlyBatch(const TrainerParts& parts, const CheckpointReader& reader);

}  // namespace tessera
