#pragma once

// What each command does, apart from the reading of its flags. A command throws JobFileError or
// std::invalid_argument for bad usage, and any other exception if it fails.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "daemon/rpc/address.h"
#include "pipeline/data/synth.h"

namespace tessera {

enum class ExitCode { kSuccess = 0, kFailure = 1, kBadUsage = 2 };

// What `plan` is told of its workers. 0 leaves a figure to this host, or to the planner.
struct DescribedCluster {
  int hosts = 1;
  int threads = 0;
  uint64_t memory_bytes = 0;
  // In GB/s.
  double link_within = 0;
  double link_between = 0;
};

// The flags of all commands; each command reads those that it has.
struct Arguments {
  std::string coordinator = kDefaultCoordinatorAddress;
  bool json = false;

  std::string job_file;
  std::vector<std::string> overrides;
  int workers = 0;  // 0 if the flag was not given.
  std::string out;
  std::string device = "auto";
  DescribedCluster cluster;

  std::string job_id;
  bool no_wait = false;
  bool list_workers = false;
  int64_t sync_interval = 0;

  std::string state_dir;
  std::string listen = kDefaultCoordinatorAddress;

  std::map<std::string, std::string> launch_flags;
  SynthOptions synth;
};

ExitCode RunTrain(const Arguments& arguments);
ExitCode RunPlan(const Arguments& arguments);

ExitCode RunServe(const Arguments& arguments);
ExitCode RunLaunch(const Arguments& arguments);

ExitCode RunSubmit(const Arguments& arguments);
ExitCode RunList(const Arguments& arguments);
ExitCode RunStatus(const Arguments& arguments);
ExitCode RunWatch(const Arguments& arguments);
ExitCode RunCancel(const Arguments& arguments);
ExitCode RunSync(const Arguments& arguments);

}  // namespace tessera
