#pragma once

// Faults that a test arms while the programs run, as files in the folder that TESSERA_TEST_FAULTS
// names. arming.py writes them, and says what their fields mean.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tessera {

struct ArmedFault {
  std::filesystem::path file;
  std::string action;
  int rank = -1;
  int64_t visit = 0;
  int64_t generation = 0;
  double seconds = 0;
  bool once = true;
};

// Those that are armed at `point` for this path.
std::vector<ArmedFault> FaultsAt(const std::string& point, const std::string& path);

// Records that this process suffers the fault. False if it was for one alone, and another has.
bool Claim(const ArmedFault& fault, const std::string& path);

// Carries out kill, stop, term, wedge, sleep and hold, and ignores other actions.
void Suffer(const ArmedFault& fault, const std::function<void()>& while_held);

}  // namespace tessera
