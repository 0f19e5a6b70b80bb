#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "daemon/spec/source_map.h"
#include "proto/job_spec.pb.h"

namespace tessera {

struct JobFile {
  // As it was written, but with absolute paths and a name. It passes NormalizeJob, and is left
  // unexpanded so that the fields in a coordinator's errors still match `sources`.
  v1::JobSpec spec;
  SourceMap sources;
};

// Reads a YAML or JSON job, applies `--set` overrides in order and checks the result, but not that
// its inputs exist. Throws JobFileError.
JobFile LoadJobFile(const std::filesystem::path& path, const std::vector<std::string>& overrides);

}  // namespace tessera
