#include "daemon/launcher/launch_plan.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <numeric>
#include <vector>

#include "daemon/launcher/host_memory.h"
#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

using Catch::Matchers::StartsWith;
using Flags = std::map<std::string, std::string>;

Machine MachineWith(int cores, int gpus) {
  Machine machine = {.cores = std::vector<int>(cores),
                     .usable_cores = cores,
                     .count_gpus = [gpus] { return gpus; },
                     .worker_program = "/bin/tessera-worker",
                     .launcher_id = "host-1"};
  std::iota(machine.cores.begin(), machine.cores.end(), 10);
  return machine;
}

LaunchPlan Plan(const Flags& flags, const Environment& environment = {},
                const Machine& machine = MachineWith(8, 0)) {
  return PlanLaunch(LaunchFlags(flags, environment), environment, machine);
}

std::string Variable(const LaunchPlan& plan, const std::string& name, int local_rank = 0) {
  return plan.workers.at(local_rank).command.environment.at(name);
}

TEST_CASE("workers get torchrun's variables and ours") {
  const LaunchPlan plan = Plan({{"nnodes", "2:3"},
                                {"node-rank", "2"},
                                {"nproc-per-node", "2"},
                                {"master-addr", "[::1]"},
                                {"max-restarts", "4"},
                                {"local-addr", "127.0.0.2"},
                                {"device", "cpu"}},
                               {{"HOME", "/home/me"}, {"RANK", "77"}, {"WORLD_SIZE", "78"}});
  const Environment expected = {
      {"HOME", "/home/me"},
      {"RANK", "5"},
      {"LOCAL_RANK", "1"},
      {"WORLD_SIZE", "6"},
      {"LOCAL_WORLD_SIZE", "2"},
      {"GROUP_RANK", "2"},
      {"GROUP_WORLD_SIZE", "3"},
      {"ROLE_NAME", "default"},
      {"ROLE_RANK", "5"},
      {"ROLE_WORLD_SIZE", "6"},
      {"MASTER_ADDR", "::1"},
      {"MASTER_PORT", "29500"},
      {"TORCHELASTIC_RUN_ID", "none"},
      {"TORCHELASTIC_MAX_RESTARTS", "4"},
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"},
      {"OMP_NUM_THREADS", "4"},
      {"TESSERA_MIN_WORLD_SIZE", "4"},
      {"TESSERA_SHUTDOWN_TIMEOUT", "30"},
      {"TESSERA_DEVICE", "cpu"},
      {"TESSERA_LOCAL_ADDR", "127.0.0.2"},
      {"TESSERA_LAUNCHER_ID", "host-1"},
  };
  REQUIRE(plan.workers.size() == 2);
  CHECK(plan.workers[1].command.environment == expected);
  CHECK(plan.workers[1].command.program == "/bin/tessera-worker");
  CHECK(plan.workers[1].log_prefix == "[rank5]: ");
  CHECK(plan.signals == std::vector{SIGTERM, SIGINT, SIGHUP, SIGQUIT});
}

TEST_CASE("PET_ variables fill in for flags, and the user's own variables stay") {
  const LaunchPlan plan = Plan({{"node-rank", "1"}}, {{"PET_NNODES", "2"},
                                                      {"PET_NODE_RANK", "0"},
                                                      {"PET_NPROC_PER_NODE", "3"},
                                                      {"PET_RDZV_ENDPOINT", "first:1234"},
                                                      {"PET_MODULE", "0"},
                                                      {"OMP_NUM_THREADS", "7"},
                                                      {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "2"}});
  CHECK(Variable(plan, "RANK") == "3");
  CHECK(Variable(plan, "MASTER_ADDR") == "first");
  CHECK(Variable(plan, "MASTER_PORT") == "1234");
  CHECK(Variable(plan, "OMP_NUM_THREADS") == "7");
  CHECK(Variable(plan, "TORCH_NCCL_ASYNC_ERROR_HANDLING") == "2");
}

TEST_CASE("the number of workers follows the machine") {
  const auto count = [](const char* wanted, const char* device, int gpus) {
    const Flags flags = {{"nproc-per-node", wanted}, {"device", device}};
    return Plan(flags, {}, MachineWith(8, gpus)).workers.size();
  };
  CHECK(count("auto", "auto", 0) == 8);
  CHECK(count("auto", "auto", 3) == 3);
  CHECK(count("auto", "cpu", 3) == 8);
  CHECK(count("gpu", "cuda", 3) == 3);
  CHECK(count("cpu", "auto", 3) == 8);
}

TEST_CASE("bound workers share out all cores, and threads stay within the quota") {
  for (int cores = 1; cores <= 12; ++cores) {
    for (int workers = 1; workers <= 13; ++workers) {
      CAPTURE(cores, workers);
      Machine machine = MachineWith(cores, 0);
      machine.usable_cores = (cores + 1) / 2;
      const Flags flags = {{"nproc-per-node", std::to_string(workers)},
                           {"numa-binding", "exclusive"}};
      const LaunchPlan plan = Plan(flags, {}, machine);
      const int threads = std::stoi(Variable(plan, "OMP_NUM_THREADS"));
      CHECK(threads * workers <= std::max(machine.usable_cores, workers));
      CHECK((threads + 1) * workers > machine.usable_cores);
      std::vector<int> bound;
      for (const WorkerPlan& worker : plan.workers) {
        CHECK(std::ssize(worker.command.cores) >= cores / workers);
        bound.insert(bound.end(), worker.command.cores.begin(), worker.command.cores.end());
      }
      CHECK(bound == (workers <= cores ? machine.cores : std::vector<int>{}));
    }
  }
  CHECK(Plan({{"nproc-per-node", "2"}}).workers[0].command.cores.empty());
}

TEST_CASE("a virtual local rank shows a worker its own GPU alone") {
  const Flags flags = {{"nproc-per-node", "2"}, {"virtual-local-rank", "1"}};
  const LaunchPlan plan = Plan(flags, {{"CUDA_VISIBLE_DEVICES", "4,6"}});
  CHECK(Variable(plan, "CUDA_VISIBLE_DEVICES", 1) == "6");
  CHECK(Variable(plan, "LOCAL_RANK", 1) == "0");
  CHECK(Variable(Plan(flags), "CUDA_VISIBLE_DEVICES", 1) == "1");
  CHECK_THROWS_AS(Plan(flags, {{"CUDA_VISIBLE_DEVICES", "4"}}), std::invalid_argument);
}

TEST_CASE("what cannot be done is refused by name") {
  const std::vector<std::pair<Flags, std::string>> cases = {
      {{{"nnodes", "4:2"}}, "--nnodes 4:2: give a whole number from 4 to"},
      {{{"nnodes", "1:"}}, "--nnodes 1:: give a whole number from 1 to"},
      {{{"max-restarts", "-1"}}, "--max-restarts -1: give a whole number from 0"},
      {{{"nnodes", "2"}, {"node-rank", "2"}}, "--node-rank 2: give a whole number from 0 to 1"},
      {{{"nnodes", "2"}, {"standalone", "1"}}, "--nnodes 2: --standalone means one host"},
      {{{"nnodes", "2"}, {"rdzv-backend", "c10d"}}, "--rdzv-backend c10d: no rendezvous numbers"},
      {{{"rdzv-backend", "etcd"}}, "--rdzv-backend etcd: not supported"},
      {{{"nproc-per-node", "0"}}, "--nproc-per-node 0: give a whole number from 1"},
      {{{"nproc-per-node", "gpu"}}, "--nproc-per-node gpu: no GPU is visible"},
      {{{"nproc-per-node", "xpu"}}, "--nproc-per-node xpu: XPUs are not supported"},
      {{{"device", "cuda"}}, "--device cuda: no GPU is visible"},
      {{{"device", "tpu"}}, "--device tpu: give auto, cpu or cuda"},
      {{{"module", "1"}}, "--module: not supported"},
      {{{"start-method", "fork"}}, "--start-method fork: not supported"},
      {{{"numa-binding", "socket"}}, "--numa-binding socket: only exclusive"},
      {{{"shutdown-timeout", "nan"}}, "--shutdown-timeout nan: give a number of seconds"},
      {{{"signals-to-handle", "SIGKILL"}}, "--signals-to-handle SIGKILL: \"SIGKILL\" cannot"},
      {{{"tee", "1:3"}}, "--tee 1:3: give a whole number from 0 to 0"},
      {{{"redirects", "4"}}, "--redirects 4: give a whole number from 0 to 3"},
  };
  for (const auto& [flags, refusal] : cases)
    CHECK_THROWS_WITH(Plan(flags), StartsWith(refusal));
  CHECK_THROWS_WITH(Plan({}, {{"PET_NNODES", "x"}}), StartsWith("PET_NNODES=x: give a whole"));
}

TEST_CASE("a cgroup's quota is the tightest on the way to it") {
  const ScratchFolder folder;
  const auto quota = [&](const char* membership) {
    return CgroupCpuQuota(folder.Write("membership", membership), folder.path());
  };
  folder.Write("cpu.max", "max 100000\n");
  folder.Write("pod/cpu.max", "250000 100000\n");
  folder.Write("pod/task/cpu.max", "800000 100000\n");
  folder.Write("cpu/cpu.cfs_quota_us", "150000\n");
  folder.Write("cpu/cpu.cfs_period_us", "50000\n");
  folder.Write("cpu/free/cpu.cfs_quota_us", "-1\n");
  folder.Write("cpu/free/cpu.cfs_period_us", "100000\n");
  CHECK(quota("0::/\n") == std::nullopt);
  CHECK(quota("0::/pod/task\n") == 2.5);
  CHECK(quota("5:cpuset:/\n") == std::nullopt);
  CHECK(quota("5:cpuset:/\n4:cpu,cpuacct:/free\n") == 3.0);
  CHECK(quota("4:cpu,cpuacct:/only/on/the/host\n") == 3.0);
}

TEST_CASE("a host's memory comes with the cgroup limits that are tighter") {
  const ScratchFolder root;
  CHECK(ProbeHostMemory(root.path()).empty());
  root.Write("proc/meminfo", "MemTotal:  100 kB\nMemFree:  1 kB\nMemAvailable:  60 kB\n");
  root.Write("proc/sys/kernel/random/boot_id", "boot\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "9000\n");
  root.Write("sys/fs/cgroup/pod/memory.current", "5000\n");
  root.Write("sys/fs/cgroup/pod/memory.stat", "anon 4700\ninactive_file 100\nactive_file 200\n");
  root.Write("sys/fs/cgroup/pod/task/memory.max", "max\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.Write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "8000\n");
  root.Write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "3000\n");
  root.Write("sys/fs/cgroup/memory/old/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n");
  const auto probe = [&](const char* membership) {
    root.Write("proc/self/cgroup", membership);
    return ProbeHostMemory(root.path());
  };

  const std::vector<MemoryLimit> v2 = probe("0::/pod/task\n");
  REQUIRE(v2.size() == 2);
  CHECK(v2[0].total_bytes == 100 * 1024);
  CHECK(v2[0].free_bytes == 60 * 1024);
  CHECK(v2[1].total_bytes == 9000);
  CHECK(v2[1].free_bytes == 4300);
  CHECK(probe("0::/pod\n").at(1).id == v2[1].id);

  const std::vector<MemoryLimit> v1 = probe("5:cpu:/\n4:memory:/old\n0::/\n");
  REQUIRE(v1.size() == 2);
  CHECK(v1[0].id == v2[0].id);
  CHECK(v1[1].id != v2[1].id);
  CHECK(v1[1].free_bytes == 5050);
}

}  // namespace
}  // namespace tessera
