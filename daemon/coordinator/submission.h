#pragma once

#include <cstdint>
#include <filesystem>

#include "daemon/coordinator/events.h"
#include "daemon/coordinator/roots.h"
#include "proto/job_service.pb.h"

namespace tessera {

// Equal for two requests that ask for the same job.
uint64_t HashOf(const v1::CreateJobRequest& request);

// Checks a request against the job rules and the roots, and gives it an id and a folder, by default
// in `jobs_dir`. Writes nothing. Throws Refusal.
JobSubmitted PrepareSubmission(const v1::CreateJobRequest& request,
                               const std::filesystem::path& jobs_dir, const JobRoots& roots);

// Throws Refusal if `tessera train` is running in the job's folder.
void CheckNotClaimed(const stored::Submission& submission);

// Throws Refusal if an input is missing, if the job would replace an export that has no checkpoint,
// or if it cannot go on from the newest checkpoint in its folder. Gives the job that checkpoint's
// plan, if that was made from the same inputs.
void InspectFiles(JobSubmitted& job, const JobRoots& roots);

// Throws Refusal.
void MakeJobFolder(const stored::Submission& submission);

}  // namespace tessera
