#include "daemon/launcher/host_memory.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <optional>

#include "daemon/launcher/cgroups.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

// Of lines that start with a name and a number.
std::map<std::string, int64_t> FiguresIn(const fs::path& file) {
  std::map<std::string, int64_t> figures;
  std::ifstream lines(file);
  std::string name;
  for (uint64_t number = 0; lines >> name >> number;) {
    figures[name] = static_cast<int64_t>(number);
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return figures;
}

std::optional<MemoryLimit> LimitOf(const fs::path& cgroup, const MemoryLimit& host) {
  const double v2_limit = FirstNumberIn(cgroup / "memory.max");
  const bool is_v2 = v2_limit > 0;
  const double limit = is_v2 ? v2_limit : FirstNumberIn(cgroup / "memory.limit_in_bytes");
  struct stat status{};
  if (limit <= 0 || limit >= host.total_bytes || stat(cgroup.c_str(), &status) != 0) {
    return std::nullopt;
  }
  std::map<std::string, int64_t> figures = FiguresIn(cgroup / "memory.stat");
  const std::string prefix = is_v2 ? "" : "total_";
  const double cached = figures[prefix + "active_file"] + figures[prefix + "inactive_file"];
  const double used = FirstNumberIn(cgroup / (is_v2 ? "memory.current" : "memory.usage_in_bytes"));
  // A container sees its cgroup under another path, but with the same inode.
  return MemoryLimit{
      .id = host.id + "/" + std::to_string(status.st_ino),
      .name = "the cgroup's memory",
      .total_bytes = static_cast<int64_t>(limit),
      .free_bytes = static_cast<int64_t>(std::clamp(limit - used + cached, 0.0, limit))};
}

}  // namespace

std::vector<MemoryLimit> ProbeHostMemory(const fs::path& root) {
  constexpr int64_t kKibibyte = 1024;
  std::map<std::string, int64_t> figures = FiguresIn(root / "proc/meminfo");
  if (!figures.contains("MemAvailable:") || figures["MemTotal:"] <= 0) return {};
  MemoryLimit host = {.name = "the memory",
                      .total_bytes = figures["MemTotal:"] * kKibibyte,
                      .free_bytes = figures["MemAvailable:"] * kKibibyte};
  // Containers have host names of their own, but share the kernel.
  if (!(std::ifstream(root / "proc/sys/kernel/random/boot_id") >> host.id)) {
    std::ifstream(root / "proc/sys/kernel/hostname") >> host.id;
  }

  std::vector<MemoryLimit> limits = {host};
  for (const fs::path& cgroup :
       CgroupFolders("memory", root / "proc/self/cgroup", root / "sys/fs/cgroup")) {
    const std::optional<MemoryLimit> limit = LimitOf(cgroup, host);
    if (limit && limit->id != limits.back().id) limits.push_back(*limit);
  }
  return limits;
}

}  // namespace tessera
