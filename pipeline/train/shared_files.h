#pragma once

// Checks, before the first step, that all ranks see one file system. Every rank calls them, and
// all throw the same error.

#include <cstdint>
#include <filesystem>
#include <string>

#include "pipeline/comm/communicator.h"

namespace tessera {

// Rank 0 has made `scratch`, in the job's folder, for this attempt alone.
void RequireSharedFolder(const std::filesystem::path& folder, const std::filesystem::path& scratch,
                         Communicator& host_group);

// `field` is the job's field that lists the data.
void RequireSameRows(int64_t rows, const std::string& field, Communicator& host_group);

}  // namespace tessera
