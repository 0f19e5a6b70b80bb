#pragma once

#include <map>
#include <string>

#include "daemon/coordinator/deadlines.h"
#include "daemon/coordinator/events.h"

namespace tessera {

// The workers that are out of the pool without having exited, for their launchers to kill. Pure.
class LauncherBook {
 public:
  explicit LauncherBook(const Deadlines& deadlines) : deadlines_(deadlines) {}

  // The worker counts as stuck from `due` on, unless it does sooner already.
  void Suspect(const std::string& launcher, int pid, const std::string& how, Uptime due);
  // It is back, or has exited.
  void Clear(const std::string& launcher, int pid);
  void RecordCall(const std::string& launcher, Uptime now);
  // Drops what no launcher has come for.
  void Expire(Uptime now);

  v1::SuperviseResponse StuckWorkers(const std::string& launcher, Uptime now) const;

 private:
  struct Suspicion {
    std::string how;
    Uptime due{};
  };

  struct Page {
    Uptime last_call{};
    Uptime last_use{};
    std::map<int, Suspicion> suspects;  // By pid.
  };

  Deadlines deadlines_;
  std::map<std::string, Page> pages_;
};

}  // namespace tessera
