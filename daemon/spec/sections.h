#pragma once

// The parts of NormalizeJob. Each checks its section, fills in the defaults and throws SpecError.

#include <cstdint>
#include <string>

#include "proto/job_spec.pb.h"

namespace tessera {

inline constexpr int64_t kMaxSteps = 1'000'000'000'000;

// All of `data` but the names of columns.
void NormalizeData(v1::DataSpec& data);

// Normalizes the columns of `data`, the heads, `postproc` and `features`, whose entries keep their
// places and so their error paths. Needs `parallel` normalized.
void NormalizeColumns(v1::JobSpec& job);

// Each head's name, label, loss and weight.
void NormalizeHeads(v1::JobSpec& job);

// `train.eval_every_steps`, `train.top_k` and `train.early_stopping`. Needs the heads normalized.
void NormalizeEvaluation(v1::JobSpec& job);

// Needs the features as NormalizeColumns leaves them.
void NormalizeModel(v1::JobSpec& job);
// Builds a model that names its inputs. Needs features of one column each.
void CheckModelShapes(const v1::JobSpec& job);

void NormalizeOptimizers(v1::OptimizersSpec& optimizers, int replicas);
// One table's own optimizer, which has a kind.
void NormalizeTableOptimizer(v1::OptimizerSpec& optimizer, int replicas, const std::string& path);

void NormalizeInit(v1::InitSpec& init);
void NormalizeCheckpoint(v1::CheckpointSpec& checkpoint);
void NormalizeRestart(v1::RestartSpec& restart);
void NormalizeExport(v1::ExportSpec& settings);

}  // namespace tessera
