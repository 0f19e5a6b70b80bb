#include "daemon/worker/worker_main.h"

#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "daemon/launcher/host_memory.h"
#include "daemon/worker/agent.h"
#include "daemon/worker/environment.h"
#include "daemon/worker/flags.h"
#include "daemon/worker/network.h"
#include "daemon/worker/process.h"
#include "daemon/worker/worker_log.h"

namespace tessera {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

v1::Device ChooseDevice(const WorkerFlags& flags, const Trainer& trainer) {
  const int gpus = flags.device == "cpu" ? 0 : trainer.count_cuda_devices();
  if (flags.device == "cuda" && gpus == 0) {
    throw std::runtime_error("cannot use --device cuda: " + trainer.why_no_cuda());
  }
  v1::Device device;
  device.set_kind(gpus > 0 ? v1::Device::CUDA : v1::Device::CPU);
  if (gpus > 0) device.set_index(CudaDeviceIndex(ProcessEnvironment, gpus));
  device.set_threads(flags.threads ? *flags.threads : DefaultThreads(ProcessEnvironment));
  return device;
}

std::string CheckedAddress(const std::string& given) {
  std::string address;
  try {
    address = ListeningSocket(given).address().host;
  } catch (const std::runtime_error& error) {
    throw std::invalid_argument(std::string(error.what()) +
                                ". Give --address one of this machine's IP addresses.");
  }
  if (address == "0.0.0.0" || address == "::") {
    throw std::invalid_argument("other workers cannot connect to " + given +
                                ". Give --address one of this machine's IP addresses.");
  }
  return address;
}

// Under a scheduler, the coordinator's name may not resolve until it is up.
std::string WaitForRoute(const HostPort& coordinator) {
  for (bool said_why = false;; said_why = true) {
    try {
      return LocalAddressToward(coordinator);
    } catch (const std::runtime_error& error) {
      if (!said_why) spdlog::warn("waiting: {}", error.what());
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }
}

std::vector<v1::MemoryReport> ProbeMemory(const v1::Device& device, const Trainer& trainer) {
  std::vector<v1::MemoryReport> memories;
  if (device.kind() == v1::Device::CUDA) {
    v1::MemoryReport& gpu = memories.emplace_back();
    gpu.set_name("GPU " + std::to_string(device.index()));
    gpu.set_is_gpu(true);
    trainer.measure_gpu(device.index(), gpu);
  }
  for (const MemoryLimit& limit : ProbeHostMemory()) {
    v1::MemoryReport& memory = memories.emplace_back();
    memory.set_id(limit.id);
    memory.set_name(limit.name);
    memory.set_total_bytes(limit.total_bytes);
    memory.set_free_bytes(limit.free_bytes);
  }
  return memories;
}

AgentOptions Configure(const WorkerFlags& flags, const Trainer& trainer) {
  AgentOptions options{.coordinator = ParseHostPort(flags.coordinator),
                       .identity = ReadIdentity(ProcessEnvironment),
                       .patience = {.shutdown = flags.shutdown_timeout}};
  trainer.check_installation();
  const v1::Device device = ChooseDevice(flags, trainer);
  const bool has_address = !flags.address.empty();
  options.means = {
      .address = has_address ? CheckedAddress(flags.address) : WaitForRoute(options.coordinator),
      .may_move = !has_address,
      .runner = trainer.make_runner(device),
      .probe_memory = [device, &trainer] { return ProbeMemory(device, trainer); }};
  *options.identity.mutable_device() = device;
  options.identity.set_address(options.means.address);
  return options;
}

// A job's thread may still be running, so nothing is destroyed on the way out.
[[noreturn]] void Exit(int code) {
  std::fflush(nullptr);
  std::_Exit(code);
}

}  // namespace

void WorkerMain(int argc, char** argv, const Trainer& trainer) {
  RestoreProcessName(argv[0]);
  const std::function<std::string()> log_tail = StartWorkerLog();
  std::signal(SIGPIPE, SIG_IGN);

  std::optional<Agent> agent;
  try {
    const std::optional<WorkerFlags> flags = ParseWorkerFlags(argc, argv);
    if (!flags) Exit(0);
    // Gloo announces each of its connections there, and a worker prints no results.
    std::cout.setstate(std::ios::failbit);
    AgentOptions options = Configure(*flags, trainer);
    options.means.log_tail = log_tail;
    agent.emplace(std::move(options));
    HandleExitSignals(flags->shutdown_timeout,
                      [&](const std::string& name) { agent->Leave("it received " + name); });
    if (agent->Run() == WorkerLogic::Exit::kSpent) {
      spdlog::warn("starting afresh, to be rid of what the last job left behind");
      StartAfresh(argv);
    }
    Exit(SignalExitCode());
  } catch (const RpcError& error) {
    spdlog::error("the coordinator refuses this worker: {}", error.what());
    Exit(kBadUsage);
  } catch (const std::invalid_argument& error) {
    spdlog::error("{}", error.what());
    Exit(kBadUsage);
  } catch (const std::exception& error) {
    spdlog::error("{}", error.what());
    Exit(kFailed);
  }
}

}  // namespace tessera
