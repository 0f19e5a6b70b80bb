#pragma once

#include <functional>

#include "daemon/worker/worker_main.h"
#include "pipeline/train/run_job.h"

namespace tessera {

using RunJobFunction =
    std::function<v1::Progress(const v1::Assignment&, const WorkerResources&, JobControl&)>;

// Joins the worker's control logic, which knows no LibTorch, to `run_job`: RunJob, or something
// that calls it.
Trainer TorchTrainer(RunJobFunction run_job);

}  // namespace tessera
