#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>

#include "daemon/launcher/supervisor.h"
#include "daemon/rpc/credentials.h"

namespace tessera {

class Client;

// A supervisor that tells the coordinator how its workers died, and kills those that the
// coordinator finds stuck. The workers do not depend on it: while the coordinator is away, it
// keeps the news and tries again.
class ReportingSupervisor {
 public:
  ReportingSupervisor(const LaunchPlan& plan, const std::string& coordinator,
                      const Credentials& credentials, SupervisorEvents events);
  ~ReportingSupervisor();

  // As Supervisor's. Before Run returns, it makes one last call if there is news.
  int Run();
  void Stop(int signal) { supervisor_.Stop(signal); }

 private:
  SupervisorEvents WithReports(SupervisorEvents events);
  void ConferUntilStopped(const std::stop_token& stop);
  void Confer();

  const std::string launcher_id_;
  const std::unique_ptr<const Client> client_;
  Supervisor supervisor_;

  std::mutex mutex_;
  std::condition_variable_any news_;
  std::deque<WorkerDeath> new_deaths_;
  std::map<int, pid_t> live_pids_;  // By rank.
  // Only the thread that calls the coordinator touches it.
  std::deque<WorkerDeath> untold_deaths_;
};

}  // namespace tessera
