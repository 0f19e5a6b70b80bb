#include "pipeline/train/shared_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace tessera {

void RequireSharedFolder(const std::filesystem::path& folder, const std::filesystem::path& scratch,
                         Communicator& host_group) {
  // Nobody looks before it is there, since NFS remembers that a name was missing.
  AllGather(host_group, "");
  std::error_code ignored;
  const std::vector<std::string> sightings =
      AllGather(host_group, std::filesystem::exists(scratch, ignored) ? "seen" : "");
  const auto blind = std::ranges::find(sightings, "");
  if (blind == sightings.end()) return;
  throw std::runtime_error(
      fmt::format("rank {} does not see the files that rank 0 writes to {}. Put the job's folder "
                  "(--out) on a file system that all hosts share, at the same path.",
                  blind - sightings.begin(), folder.string()));
}

void RequireSameRows(int64_t rows, const std::string& field, Communicator& host_group) {
  const std::vector<std::string> counts = AllGather(host_group, std::to_string(rows));
  const auto other =
      std::ranges::find_if(counts, [&](const std::string& count) { return count != counts[0]; });
  if (other == counts.end()) return;
  throw std::runtime_error(
      fmt::format("{} has {} rows on rank 0 and {} on rank {}. Put the data on a file system that "
                  "all hosts share, and leave it unchanged while the job runs.",
                  field, counts[0], *other, other - counts.begin()));
}

}  // namespace tessera
