#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "proto/job_spec.pb.h"

namespace tessera {

// A path that a job reads.
struct InputPath {
  enum class Kind { kData, kVocabulary, kModule, kWeights, kCheckpoint };

  Kind kind;
  std::string path;
  std::string field;
};

// Calls visit(kind, path, field) for each path that the job reads. Everything that resolves or
// checks paths goes through this one list.
void ForEachInputPath(
    v1::JobSpec& job,
    const std::function<void(InputPath::Kind, std::string&, const std::string&)>& visit);

// Lets relative paths start at `folder`, which has no symbolic links. Throws SpecError.
void MakePathsAbsolute(v1::JobSpec& job, const std::filesystem::path& folder);

// The same paths, each once.
std::vector<InputPath> InputPathsOf(v1::JobSpec job);

}  // namespace tessera
