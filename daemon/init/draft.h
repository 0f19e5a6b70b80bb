#pragma once

#include <map>
#include <string>
#include <vector>

#include "daemon/init/options.h"
#include "proto/job_spec.pb.h"

namespace tessera {

// A job that fits some data, with the reasons for it.
struct JobDraft {
  v1::JobSpec job;  // It passes NormalizeJob, and has no name or seed.
  // By the field that each stands above, such as `data.split` or `features[2]`; "" is the file.
  std::map<std::string, std::string> comments;
  // Each names a column, and why the job does not use it.
  std::vector<std::string> left_out;
};

// Samples the data. The same files give the same draft. Throws std::invalid_argument if the options
// do not fit the data, and std::runtime_error if that cannot be read.
JobDraft DraftJob(const InitOptions& options);

}  // namespace tessera
