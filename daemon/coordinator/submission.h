#pragma once

#include <cstdint>
#include <filesystem>

#include "daemon/coordinator/events.h"
#include "proto/job_service.pb.h"

namespace tessera {

// Equal for two requests that ask for the same job.
uint64_t HashOf(const v1::CreateJobRequest& request);

// Checks a request against the job rules and this host's files, and gives it an id and a folder,
// by default in `jobs_dir`. Writes nothing. Throws Refusal.
JobSubmitted PrepareSubmission(const v1::CreateJobRequest& request,
                               const std::filesystem::path& jobs_dir);

// Throws Refusal.
void MakeJobFolder(const JobSubmitted& submission);

}  // namespace tessera
