#pragma once

// The parts of NormalizeJob. Each checks its section, fills in the defaults and throws SpecError.

#include "proto/job_spec.pb.h"

namespace tessera {

// Normalizes `data`, `postproc` and `features`, whose entries keep their places and so their error
// paths.
void NormalizeColumns(v1::JobSpec& job);

// Needs the features as NormalizeColumns leaves them.
void CheckModel(const v1::JobSpec& job);

void NormalizeOptimizers(v1::OptimizersSpec& optimizers, int replicas);

}  // namespace tessera
