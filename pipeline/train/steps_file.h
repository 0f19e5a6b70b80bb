#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>

#include "serializer/job_folder.h"

namespace tessera {

// A job's `steps.csv`. Once it is open, a failure to write it is no reason to lose the training:
// those lines are missing, and later ones are tried again.
class StepsFile {
 public:
  // Replaces the file by one with its lines up to `resumed_step`. An earlier attempt that is still
  // alive goes on writing to the old one.
  StepsFile(const std::filesystem::path& job_folder, FolderLease& lease, int64_t resumed_step);

  void Add(int64_t step, int64_t samples, float loss, double seconds);
  void Flush();

 private:
  void CopyLines(const std::filesystem::path& path, int64_t last_step);

  std::ofstream file_;
};

}  // namespace tessera
