#include "daemon/launcher/cgroups.h"

#include <fstream>
#include <string>

namespace tessera {

namespace fs = std::filesystem;

std::vector<fs::path> CgroupFolders(std::string_view controller, const fs::path& membership,
                                    const fs::path& mount) {
  const std::string listed = "," + std::string(controller) + ",";
  std::vector<fs::path> folders;
  std::ifstream lines(membership);
  std::string hierarchy;
  std::string controllers;
  std::string path;
  while (std::getline(lines, hierarchy, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(listed) == std::string::npos) continue;
    // In a container the path may be the host's, and the mount's root the container's own cgroup.
    fs::path cgroup = is_v2 ? mount : mount / controller;
    for (const fs::path& part : fs::path(path)) {
      cgroup /= part.relative_path();
      folders.push_back(cgroup);
    }
  }
  return folders;
}

double FirstNumberIn(const fs::path& file) {
  double number = 0;
  std::ifstream(file) >> number;
  return number;
}

}  // namespace tessera
