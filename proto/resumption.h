#pragma once

#include <string>

#include "proto/job_spec.pb.h"

namespace tessera {

// Why `job` cannot go on from the checkpoint at `path`, which `saved` wrote: the fields that differ
// in model or data, with both values, and the remedies. Empty if it can. Both are normalized.
//
// The data's paths may differ, since files move; their contents are compared by those who read
// them.
std::string WhyNotResumable(const v1::JobSpec& saved, const v1::JobSpec& job,
                            const std::string& path);

}  // namespace tessera
