#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tessera {

struct MemoryLimit {
  // Equal for processes under the same limit, even in different containers.
  std::string id;
  std::string name;
  int64_t total_bytes = 0;
  // Cached files count as free, since the kernel drops them before it kills a process.
  int64_t free_bytes = 0;
};

// The host's memory, and then each limit of this process's cgroups (v1 or v2) that is tighter.
// Empty if /proc cannot be read. `root` holds proc/ and sys/.
std::vector<MemoryLimit> ProbeHostMemory(const std::filesystem::path& root = "/");

}  // namespace tessera
