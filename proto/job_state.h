#pragma once

#include "proto/job.pb.h"

namespace tessera {

// Whether the job is in a final state.
inline bool HasEnded(const v1::Job& job) {
  return job.state() == v1::Job::SUCCEEDED || job.state() == v1::Job::FAILED ||
         job.state() == v1::Job::CANCELLED;
}

}  // namespace tessera
