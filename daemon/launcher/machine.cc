#include "daemon/launcher/machine.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>
#include <tuple>

namespace tessera {
namespace {

namespace fs = std::filesystem;

// 0 if the file is missing or starts with a word, such as "max".
double FirstNumberIn(const fs::path& file) {
  double number = 0;
  std::ifstream(file) >> number;
  return number;
}

std::optional<double> QuotaOf(const fs::path& cgroup) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    quota = FirstNumberIn(cgroup / "cpu.cfs_quota_us");
    period = FirstNumberIn(cgroup / "cpu.cfs_period_us");
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

std::vector<int> AllowedCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    // The host has more cores than a cpu_set_t can name.
    std::vector<int> all(std::clamp<int>(std::thread::hardware_concurrency(), 1, CPU_SETSIZE));
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::vector<std::tuple<double, double, int>> places;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &allowed)) continue;
    const fs::path topology = fmt::format("/sys/devices/system/cpu/cpu{}/topology", core);
    places.emplace_back(FirstNumberIn(topology / "physical_package_id"),
                        FirstNumberIn(topology / "core_id"), core);
  }
  std::ranges::sort(places);
  std::vector<int> cores;
  cores.reserve(places.size());
  for (const auto& [socket, physical_core, core] : places)
    cores.push_back(core);
  return cores;
}

// Asks the driver, which honours CUDA_VISIBLE_DEVICES. It stays loaded, since it may have threads.
int CountGpus() {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (driver == nullptr) return 0;
  const auto initialize = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  if (initialize == nullptr || get_count == nullptr || initialize(0) != 0) return 0;
  int count = 0;
  return get_count(&count) == 0 ? count : 0;
}

std::string NewLauncherId() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  // Containers can share both a host name and a pid.
  return fmt::format("{}-{}-{:08x}", host.data(), getpid(), std::random_device()());
}

}  // namespace

std::optional<double> CgroupCpuQuota(const fs::path& membership, const fs::path& mount) {
  std::optional<double> tightest;
  std::ifstream lines(membership);
  std::string hierarchy;
  std::string controllers;
  std::string path;
  while (std::getline(lines, hierarchy, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && fmt::format(",{},", controllers).find(",cpu,") == std::string::npos) continue;
    // In a container the path may be the host's, and the mount's root the container's own cgroup.
    fs::path cgroup = is_v2 ? mount : mount / "cpu";
    for (const fs::path& part : fs::path(path)) {
      cgroup /= part.relative_path();
      const std::optional<double> quota = QuotaOf(cgroup);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

Machine ProbeMachine() {
  Machine machine = {
      .cores = AllowedCores(),
      .count_gpus = CountGpus,
      .worker_program = fs::read_symlink("/proc/self/exe").replace_filename("tessera-worker"),
      .launcher_id = NewLauncherId(),
  };
  const auto allowed = static_cast<double>(machine.cores.size());
  const double quota = CgroupCpuQuota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(allowed);
  // Rounded down: threads that wait for each other fare badly when one is throttled.
  machine.usable_cores = static_cast<int>(std::clamp(quota, 1.0, allowed));
  return machine;
}

}  // namespace tessera
