#pragma once

// Checks, before the first step, that all ranks see one file system. Every rank calls them, and
// all throw the same error.

#include <cstdint>
#include <filesystem>
#include <string>

#include "pipeline/comm/communicator.h"

namespace tessera {

// Rank 0 creates the folder if need be. `attempt` is unique to this attempt at the job.
void RequireSharedFolder(const std::filesystem::path& folder, const std::string& attempt,
                         Communicator& host_group);

// `field` is the job's field that lists the data.
void RequireSameRows(int64_t rows, const std::string& field, Communicator& host_group);

}  // namespace tessera
