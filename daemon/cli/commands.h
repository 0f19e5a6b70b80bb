#pragma once

// What each command does, apart from the reading of its flags. A command throws JobFileError or
// std::invalid_argument for bad usage, and any other exception if it fails.

#include <map>
#include <string>
#include <vector>

#include "daemon/rpc/address.h"
#include "pipeline/data/synth.h"

namespace tessera {

enum class ExitCode { kSuccess = 0, kFailure = 1, kBadUsage = 2 };

// The flags of all commands; each command reads those that it has.
struct Arguments {
  std::string coordinator = kDefaultCoordinatorAddress;
  bool json = false;

  std::string job_file;
  std::vector<std::string> overrides;
  int workers = 0;  // 0 if the flag was not given.
  std::string out;
  std::string device = "auto";

  std::string job_id;
  bool no_wait = false;
  bool list_workers = false;

  std::string state_dir;
  std::string listen = kDefaultCoordinatorAddress;

  std::map<std::string, std::string> launch_flags;
  SynthOptions synth;
};

ExitCode RunTrain(const Arguments& arguments);

ExitCode RunServe(const Arguments& arguments);
ExitCode RunLaunch(const Arguments& arguments);

ExitCode RunSubmit(const Arguments& arguments);
ExitCode RunList(const Arguments& arguments);
ExitCode RunStatus(const Arguments& arguments);
ExitCode RunWatch(const Arguments& arguments);
ExitCode RunCancel(const Arguments& arguments);

}  // namespace tessera
