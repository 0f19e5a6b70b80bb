#include "daemon/launcher/launch_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <limits>
#include <optional>
#include <utility>

#include "daemon/launcher/log_routes.h"
#include "daemon/launcher/signals.h"

namespace tessera {
namespace {

constexpr int kMaxInteger = std::numeric_limits<int>::max();
constexpr int kMaxNodes = 65'536;
constexpr int kMaxWorkersPerNode = 1024;
constexpr int kMaxPort = 65'535;
constexpr int kDefaultC10dPort = 29'400;

// This host's place in the launch.
struct Shape {
  int least_nodes = 1;
  int nodes = 1;
  int node_rank = 0;
  int local_workers = 1;
};

std::string ValueOr(const Environment& environment, const std::string& name,
                    const std::string& fallback) {
  const auto variable = environment.find(name);
  return variable == environment.end() || variable->second.empty() ? fallback : variable->second;
}

// Reads N or MIN:MAX.
std::pair<int, int> NodeRange(const LaunchFlags& flags) {
  const std::string text = flags.Text("nnodes");
  const size_t colon = text.find(':');
  const int least = flags.IntegerIn("nnodes", text.substr(0, colon), 1, kMaxNodes);
  if (colon == std::string::npos) return {least, least};
  return {least, flags.IntegerIn("nnodes", text.substr(colon + 1), least, kMaxNodes)};
}

int LocalWorkerCount(const LaunchFlags& flags, const Machine& machine) {
  const std::string wanted = flags.Text("nproc-per-node");
  if (wanted == "xpu")
    throw flags.Error("nproc-per-node", "XPUs are not supported. Use cpu or gpu.");
  if (wanted == "cpu") return machine.usable_cores;
  if (wanted == "auto") {
    const int gpus = flags.Text("device") == "cpu" ? 0 : machine.count_gpus();
    return gpus > 0 ? gpus : machine.usable_cores;
  }
  if (wanted != "gpu") return flags.Integer("nproc-per-node", 1, kMaxWorkersPerNode);
  if (const int gpus = machine.count_gpus(); gpus > 0) return gpus;
  throw flags.Error(
      "nproc-per-node",
      "no GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or give a number.");
}

Shape ShapeOf(const LaunchFlags& flags, const Machine& machine) {
  const auto [least, most] = NodeRange(flags);
  Shape shape = {
      .least_nodes = least, .nodes = most, .local_workers = LocalWorkerCount(flags, machine)};
  if (shape.nodes > 1 && flags.IsOn("standalone")) {
    throw flags.Error("nnodes", "--standalone means one host. Leave out one of the two.");
  }
  if (shape.nodes > 1 && flags.Text("rdzv-backend") == "c10d" && !flags.IsGiven("node-rank")) {
    throw flags.Error("rdzv-backend",
                      "no rendezvous numbers the hosts here. Give each one its --node-rank.");
  }
  shape.node_rank = flags.Integer("node-rank", 0, shape.nodes - 1);
  return shape;
}

void CheckDevice(const LaunchFlags& flags, const Machine& machine) {
  const std::string device = flags.Text("device");
  if (device != "auto" && device != "cpu" && device != "cuda") {
    throw flags.Error("device", "give auto, cpu or cuda.");
  }
  if (device == "cuda" && machine.count_gpus() == 0) {
    throw flags.Error("device",
                      "no GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
                      "--device cpu.");
  }
}

// Nothing listens at the master's address: with the run id, it only tells launches apart.
Environment RendezvousVariables(const LaunchFlags& flags, const Machine& machine) {
  std::string address = flags.Text("master-addr");
  int port = flags.Integer("master-port", 0, kMaxPort);
  std::string run_id = machine.launcher_id;
  if (!flags.IsOn("standalone")) {
    const std::string backend = flags.Text("rdzv-backend");
    if (backend != "static" && backend != "c10d") {
      throw flags.Error("rdzv-backend",
                        "not supported, since workers meet through the coordinator. Leave it out.");
    }
    if (const std::string endpoint = flags.Text("rdzv-endpoint"); !endpoint.empty()) {
      const size_t colon = endpoint.ends_with(']') ? std::string::npos : endpoint.rfind(':');
      address = endpoint.substr(0, colon);
      port = colon == std::string::npos
                 ? kDefaultC10dPort
                 : flags.IntegerIn("rdzv-endpoint", endpoint.substr(colon + 1), 0, kMaxPort);
    }
    run_id = flags.Text("rdzv-id");
  }
  if (address.starts_with('[') && address.ends_with(']')) {
    address = address.substr(1, address.size() - 2);
  }
  return {{"MASTER_ADDR", address},
          {"MASTER_PORT", std::to_string(port)},
          {"TORCHELASTIC_RUN_ID", run_id},
          {"TORCHELASTIC_USE_AGENT_STORE", "False"}};
}

std::optional<int> MaxRestarts(const LaunchFlags& flags) {
  if (flags.Text("max-restarts") == "unlimited") return std::nullopt;
  return flags.Integer("max-restarts", 0, kMaxInteger);
}

// The variables that all of this host's workers have in common.
Environment LaunchVariables(const LaunchFlags& flags, const Shape& shape, const Machine& machine) {
  Environment variables = RendezvousVariables(flags, machine);
  const std::string world_size = std::to_string(shape.nodes * shape.local_workers);
  variables["WORLD_SIZE"] = world_size;
  variables["ROLE_WORLD_SIZE"] = world_size;
  variables["LOCAL_WORLD_SIZE"] = std::to_string(shape.local_workers);
  variables["GROUP_RANK"] = std::to_string(shape.node_rank);
  variables["GROUP_WORLD_SIZE"] = std::to_string(shape.nodes);
  variables["ROLE_NAME"] = flags.Text("role");
  variables["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(MaxRestarts(flags).value_or(kMaxInteger));
  variables["TESSERA_MIN_WORLD_SIZE"] = std::to_string(shape.least_nodes * shape.local_workers);
  variables["TESSERA_SHUTDOWN_TIMEOUT"] = flags.Text("shutdown-timeout");
  variables["TESSERA_DEVICE"] = flags.Text("device");
  variables["TESSERA_LAUNCHER_ID"] = machine.launcher_id;
  if (flags.IsGiven("local-addr")) variables["TESSERA_LOCAL_ADDR"] = flags.Text("local-addr");
  return variables;
}

bool WantsBinding(const LaunchFlags& flags, const Machine& machine) {
  if (!flags.IsGiven("numa-binding")) return flags.IsOn("bind-cores");
  const bool on_gpus = flags.Text("device") != "cpu" && machine.count_gpus() > 0;
  if (flags.Text("numa-binding") == "exclusive" && !on_gpus) return true;
  throw flags.Error("numa-binding",
                    "only exclusive is supported, and only for CPU workers. --bind-cores gives "
                    "each worker its own cores, without regard to where its GPU is.");
}

// Equal shares, since all workers wait for the slowest.
void DivideCores(const LaunchFlags& flags, const Machine& machine, LaunchPlan& plan) {
  const int workers = static_cast<int>(plan.workers.size());
  const int threads = std::max(1, machine.usable_cores / workers);
  for (WorkerPlan& worker : plan.workers) {
    Environment& variables = worker.command.environment;
    variables["OMP_NUM_THREADS"] = ValueOr(variables, "OMP_NUM_THREADS", std::to_string(threads));
  }
  if (!WantsBinding(flags, machine)) return;
  const int cores = static_cast<int>(machine.cores.size());
  if (cores < workers) {
    plan.notes.push_back(
        fmt::format("{} workers are not bound, since there are only {} cores", workers, cores));
    return;
  }
  for (WorkerPlan& worker : plan.workers) {
    const auto first = machine.cores.begin() + (worker.local_rank * cores / workers);
    const auto last = machine.cores.begin() + ((worker.local_rank + 1) * cores / workers);
    worker.command.cores.assign(first, last);
  }
}

void ShowOnlyOwnGpu(const LaunchFlags& flags, WorkerPlan& worker) {
  Environment& variables = worker.command.environment;
  std::string gpu = std::to_string(worker.local_rank);
  if (variables.contains("CUDA_VISIBLE_DEVICES")) {
    const std::vector<std::string> visible = SplitAtCommas(variables["CUDA_VISIBLE_DEVICES"]);
    if (std::cmp_greater_equal(worker.local_rank, visible.size())) {
      throw flags.Error(
          "virtual-local-rank",
          "CUDA_VISIBLE_DEVICES lists fewer GPUs than there are workers. Start fewer.");
    }
    gpu = visible[worker.local_rank];
  }
  variables["CUDA_VISIBLE_DEVICES"] = gpu;
  variables["LOCAL_RANK"] = "0";
}

std::vector<int> SignalsToHandle(const LaunchFlags& flags) {
  std::vector<int> signals;
  for (const std::string& name : SplitAtCommas(flags.Text("signals-to-handle"))) {
    const std::optional<int> signal = SignalNamed(name);
    if (!signal || *signal == SIGKILL || *signal == SIGSTOP) {
      throw flags.Error("signals-to-handle",
                        fmt::format("\"{}\" cannot be handled. List names such as SIGUSR1.", name));
    }
    signals.push_back(*signal);
  }
  return signals;
}

}  // namespace

LaunchPlan PlanLaunch(const LaunchFlags& flags, const Environment& environment,
                      const Machine& machine) {
  CheckDevice(flags, machine);
  const Shape shape = ShapeOf(flags, machine);
  LaunchPlan plan = {
      .launcher_id = machine.launcher_id,
      .restart = {.max_restarts = MaxRestarts(flags),
                  .backoff = flags.Duration("restart-backoff"),
                  .max_backoff = flags.Duration("max-restart-backoff"),
                  .recovery = flags.Duration("restart-recovery")},
      .monitor_interval = flags.Duration("monitor-interval"),
      .shutdown_timeout = flags.Duration("shutdown-timeout"),
      .signals = SignalsToHandle(flags),
  };
  Command command = {.program = ValueOr(environment, "TESSERA_WORKER", machine.worker_program),
                     .environment = LaunchVariables(flags, shape, machine)};
  // `insert` keeps what is already there.
  command.environment.insert(environment.begin(), environment.end());
  command.environment.insert({"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"});

  for (int local_rank = 0; local_rank < shape.local_workers; ++local_rank) {
    WorkerPlan worker = {.rank = (shape.node_rank * shape.local_workers) + local_rank,
                         .local_rank = local_rank,
                         .command = command};
    Environment& variables = worker.command.environment;
    variables["RANK"] = std::to_string(worker.rank);
    variables["ROLE_RANK"] = std::to_string(worker.rank);
    variables["LOCAL_RANK"] = std::to_string(local_rank);
    if (flags.IsOn("virtual-local-rank")) ShowOnlyOwnGpu(flags, worker);
    plan.workers.push_back(std::move(worker));
  }
  DivideCores(flags, machine, plan);
  RouteLogs(flags, machine.launcher_id, plan);
  return plan;
}

}  // namespace tessera
