#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "daemon/launcher/child_process.h"
#include "daemon/launcher/launch_flags.h"
#include "daemon/launcher/machine.h"
#include "daemon/launcher/restart_budget.h"

namespace tessera {

// Where one of a worker's two streams goes.
struct StreamRoute {
  bool console = true;
  bool file = false;
};

struct WorkerPlan {
  int rank = 0;
  int local_rank = 0;
  Command command;
  std::string log_prefix;
  StreamRoute out;
  StreamRoute err;
};

struct LaunchPlan {
  // By which the coordinator knows these workers' launcher.
  std::string launcher_id;
  std::vector<WorkerPlan> workers;
  // Holds attempt_N/LOCAL_RANK/{stdout,stderr}.log. Empty if no stream goes to a file.
  std::filesystem::path log_dir;
  RestartRules restart;
  std::chrono::milliseconds monitor_interval{100};
  std::chrono::milliseconds shutdown_timeout{30'000};
  std::vector<int> signals;  // Those that end the launch.
  // What the user should know about how the flags were understood.
  std::vector<std::string> notes;
};

// Decides what to run, and starts nothing. The workers inherit `environment`, in which
// TESSERA_WORKER may name another program for them. Throws std::invalid_argument.
LaunchPlan PlanLaunch(const LaunchFlags& flags, const Environment& environment,
                      const Machine& machine);

}  // namespace tessera
