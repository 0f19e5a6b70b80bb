#pragma once

#include "pipeline/train/checkpoint/trainer_parts.h"

namespace tessera {

// Gives the shard what `init.checkpoint` has for it, with its replicas averaged, and seeded values
// for the rest. Every rank calls it. Returns the `warm_start` report and what was passed over.
v1::Origin StartWarm(const TrainerParts& parts);

}  // namespace tessera
