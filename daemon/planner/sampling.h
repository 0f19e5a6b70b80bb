#pragma once

#include "daemon/planner/data_profile.h"
#include "serializer/allowed_roots.h"

namespace tessera {

namespace v1 {
class JobSpec;
}  // namespace v1

// Reads and preprocesses a few thousand rows of a normalized job's training data, from several
// places. The same files give the same profile. If they cannot be read, the profile says why and
// holds nothing else: it is for the workers to fail on bad data. No file outside `roots` is read.
DataProfile SampleData(const v1::JobSpec& job, const AllowedRoots& roots = {});

}  // namespace tessera
