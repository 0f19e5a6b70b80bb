#pragma once

#include <string>
#include <vector>

#include "proto/job_spec.pb.h"

namespace tessera {

// Why `job` cannot go on from the checkpoint at `path`, which `saved` wrote: the fields that differ
// in model or data, with both values, and the remedies. Empty if it can. Both are normalized.
//
// Paths may differ, since files move; their contents are compared by those who read them. So may
// what only watches: `data.group`, `train.top_k` and `train.early_stopping`.
std::string WhyNotResumable(const v1::JobSpec& saved, const v1::JobSpec& job,
                            const std::string& path);

// The same message, for differences that were found in the files.
std::string CannotResume(const std::string& path, std::vector<std::string> differences);

}  // namespace tessera
