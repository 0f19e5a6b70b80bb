#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "serializer/allowed_roots.h"

namespace tessera {

namespace v1 {
class JobSpec;
}  // namespace v1

// Where the operator lets jobs read and write. A job may read wherever it may write.
class JobRoots {
 public:
  // Allows everything.
  JobRoots() = default;
  // Allows only these folders and `jobs_dir`, which need not exist yet. Throws
  // std::invalid_argument if another is not a folder.
  JobRoots(const std::vector<std::string>& read, const std::vector<std::string>& write,
           const std::filesystem::path& jobs_dir);

  // For Assignment.read_roots.
  const std::vector<std::string>& read_roots() const { return read_.folders(); }

  // These must come before anything else looks at the paths, so that no error tells what exists
  // outside. They list folders, and throw Refusal with kPathNotAllowed. `job` is normalized.
  void CheckInputs(const v1::JobSpec& job) const;
  void CheckOutDir(const std::filesystem::path& out_dir) const;

 private:
  AllowedRoots read_;
  AllowedRoots write_;
};

}  // namespace tessera
