#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "daemon/rpc/address.h"

namespace tessera {

struct WorkerFlags {
  std::string coordinator = kDefaultCoordinatorAddress;
  std::string device = "auto";  // Or "cpu" or "cuda".
  std::optional<int> threads;
  std::string address;
  std::chrono::milliseconds shutdown_timeout{};
};

// Returns nothing after printing the help or the version. Throws std::invalid_argument.
std::optional<WorkerFlags> ParseWorkerFlags(int argc, char** argv);

}  // namespace tessera
