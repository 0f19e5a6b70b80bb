#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace tessera {

// The folders of a process's cgroups (v1 or v2) under one controller, with their ancestors,
// outermost first. Some may not exist. `membership` is its /proc/PID/cgroup, and `mount` is
// /sys/fs/cgroup.
std::vector<std::filesystem::path> CgroupFolders(std::string_view controller,
                                                 const std::filesystem::path& membership,
                                                 const std::filesystem::path& mount);

// 0 if the file is missing or starts with a word, such as "max".
double FirstNumberIn(const std::filesystem::path& file);

}  // namespace tessera
