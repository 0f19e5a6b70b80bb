#pragma once

#include "pipeline/embedding/tiling.h"
#include "pipeline/train/optimizer_config.h"
#include "proto/job_schema.h"

namespace tessera {

// Those of a normalized job. It also tells each of the tiling's tables which one is its own.
JobOptimizers AssignOptimizers(const v1::OptimizersSpec& optimizers, const JobSchema& schema,
                               Tiling& tiling);

}  // namespace tessera
