#pragma once

// Jobs and workers, written for people.

#include <span>
#include <string>

#include "proto/job.pb.h"

namespace tessera {

// One line on a running job. It starts with a bar where that fits into `width` columns.
std::string ProgressLine(const v1::Job& job, int width);

// The schedule of a job with several replicas.
std::string SyncScheduleLine(const v1::JobSync& sync);

// All that is worth knowing about one job, a fact on each line, but not its error.
std::string JobReport(const v1::Job& job);

std::string JobTable(std::span<const v1::Job> jobs);
std::string WorkerTable(std::span<const v1::Worker> workers);

}  // namespace tessera
