#pragma once

#include <chrono>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/launcher/child_process.h"

namespace tessera {

struct LaunchFlag {
  std::string_view name;
  std::string_view value_name;  // For the help. Empty for a switch.
  std::string_view fallback;
  std::string_view help;  // For a refused flag, what to do instead.
  bool refused = false;
  char letter = 0;
};

// All of torchrun's flags, and our own.
std::span<const LaunchFlag> KnownLaunchFlags();

// Drops spaces.
std::vector<std::string> SplitAtCommas(std::string text);

// The launcher's flags as text. One that the command line lacks is taken from PET_<FLAG>, and else
// has its default. Whatever is wrong with them is thrown as std::invalid_argument.
class LaunchFlags {
 public:
  // `command_line` maps a flag's name to its value, which is "1" for a switch.
  LaunchFlags(std::map<std::string, std::string> command_line, const Environment& environment);

  bool IsGiven(const std::string& name) const { return values_.contains(name); }
  std::string Text(const std::string& name) const;
  bool IsOn(const std::string& name) const;
  int Integer(const std::string& name, int low, int high) const;
  std::chrono::milliseconds Duration(const std::string& name) const;  // Given in seconds.

  // Reads a part of the flag's value.
  int IntegerIn(const std::string& name, std::string_view part, int low, int high) const;

  // Quotes the flag, or the variable, as the user gave it.
  std::invalid_argument Error(const std::string& name, std::string_view cause_and_remedy) const;

 private:
  std::map<std::string, std::string> values_;
  std::map<std::string, std::string> variables_;  // For the flags that came from one.
};

}  // namespace tessera
