#include "pipeline/train/shared_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "serializer/file.h"

namespace tessera {

void RequireSharedFolder(const std::filesystem::path& folder, const std::string& attempt,
                         Communicator& host_group) {
  const std::filesystem::path marker = folder / (".attempt-" + attempt);
  if (host_group.rank() == 0) {
    std::filesystem::create_directories(folder);
    AtomicFile(marker).Commit();
  }
  // Nobody looks before the marker is there, since NFS remembers that a name was missing.
  AllGather(host_group, "");
  std::error_code ignored;
  const std::vector<std::string> sightings =
      AllGather(host_group, std::filesystem::exists(marker, ignored) ? "seen" : "");
  if (host_group.rank() == 0) std::filesystem::remove(marker);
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
