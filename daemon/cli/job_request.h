#pragma once

// What `train` and `submit` share: handing a job to a coordinator, and telling how it ended.

#include <filesystem>

#include "daemon/cli/commands.h"
#include "daemon/rpc/client.h"
#include "daemon/spec/job_file.h"

namespace tessera {

// The most workers, up to `available`, that the replicas divide, but at least one for each.
int DefaultWorkerCount(int available, int replicas);

// With an empty `out` the coordinator picks the folder.
v1::CreateJobRequest JobRequest(const JobFile& file, int workers, const std::filesystem::path& out);

// If the coordinator refuses the spec, the refusal is thrown as a JobFileError that points into the
// file.
v1::Job SubmitJob(const Client& client, const JobFile& file, const v1::CreateJobRequest& request);

// As JSON, or as a report for people.
void PrintJob(const v1::Job& job, bool json);

// For a job that has ended. Says on standard error why, unless it succeeded.
ExitCode ExitCodeFor(const v1::Job& job);

}  // namespace tessera
