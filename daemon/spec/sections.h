#pragma once

// The parts of NormalizeJob. Each checks its section, fills in the defaults and throws SpecError.

#include <cstdint>

#include "proto/job_spec.pb.h"

namespace tessera {

inline constexpr int64_t kMaxSteps = 1'000'000'000'000;

// Normalizes `data`, `postproc` and `features`, whose entries keep their places and so their error
// paths.
void NormalizeColumns(v1::JobSpec& job);

// Needs the features as NormalizeColumns leaves them.
void CheckModel(const v1::JobSpec& job);

void NormalizeOptimizers(v1::OptimizersSpec& optimizers, int replicas);

void NormalizeInit(v1::InitSpec& init);
void NormalizeCheckpoint(v1::CheckpointSpec& checkpoint);
void NormalizeRestart(v1::RestartSpec& restart);
void NormalizeExport(v1::ExportSpec& settings);

}  // namespace tessera
