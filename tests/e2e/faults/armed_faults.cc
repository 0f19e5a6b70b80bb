#include "tests/e2e/faults/armed_faults.h"

#include <fnmatch.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kHoldInterval{10};

// Empty if the file has just been disarmed.
std::map<std::string, std::string> ReadFields(const fs::path& file) {
  std::map<std::string, std::string> fields;
  std::ifstream stream(file);
  for (std::string name; std::getline(stream, name, '=');)
    std::getline(stream, fields[name]);
  return fields;
}

fs::path WithExtension(fs::path file, const char* extension) {
  return file.replace_extension(extension);
}

}  // namespace

std::vector<ArmedFault> FaultsAt(const std::string& point, const std::string& path) {
  std::vector<ArmedFault> faults;
  const char* const folder = std::getenv("TESSERA_TEST_FAULTS");
  if (folder == nullptr) return faults;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".armed") continue;
    std::map<std::string, std::string> fields = ReadFields(entry.path());
    if (fields["point"] != point || fnmatch(fields["path"].c_str(), path.c_str(), 0) != 0) continue;
    faults.push_back({.file = entry.path(),
                      .action = fields["action"],
                      .rank = std::stoi(fields["rank"]),
                      .visit = std::stoll(fields["visit"]),
                      .generation = std::stoll(fields["generation"]),
                      .seconds = std::stod(fields["seconds"]),
                      .once = fields["once"] == "True"});
  }
  return faults;
}

bool Claim(const ArmedFault& fault, const std::string& path) {
  std::error_code error;
  if (fault.once) fs::rename(fault.file, WithExtension(fault.file, ".spent"), error);
  if (error) return false;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  // In one write, since other processes append too.
  std::ofstream(WithExtension(fault.file, ".fired"), std::ios::app)
      << std::to_string(getpid()) + ' ' + std::to_string(now.count()) + ' ' + path + '\n';
  return true;
}

void Suffer(const ArmedFault& fault, const std::function<void()>& while_held) {
  if (fault.action == "kill") {
    raise(SIGKILL);
  } else if (fault.action == "stop") {
    raise(SIGSTOP);
  } else if (fault.action == "term") {
    kill(getpid(), SIGTERM);
  } else if (fault.action == "sleep") {
    std::this_thread::sleep_for(std::chrono::duration<double>(fault.seconds));
  } else if (fault.action == "wedge") {
    while (true)
      pause();
  } else if (fault.action == "hold") {
    const fs::path hold = WithExtension(fault.file, fault.once ? ".spent" : ".armed");
    while (fs::exists(hold)) {
      while_held();
      std::this_thread::sleep_for(kHoldInterval);
    }
  }
}

}  // namespace tessera
