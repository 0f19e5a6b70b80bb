#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/launcher/file_descriptor.h"
#include "daemon/launcher/launch_plan.h"

namespace tessera {

enum class LogStream { kOut, kErr };

struct WorkerDeath {
  int rank = 0;
  pid_t pid = 0;
  // Such as "was killed by SIGSEGV".
  std::string how;
  // Its last lines, from both streams.
  std::string log_tail;
  bool is_replaced = false;
};

// Such as "rank 1 (pid 4711) was killed by SIGSEGV".
std::string Describe(const WorkerDeath& death);

// All are called on the thread that runs the supervisor.
struct SupervisorEvents {
  // A worker's line, with its prefix and without its end.
  std::function<void(LogStream, const std::string&)> on_line;
  // What the supervisor did, such as replacing a worker.
  std::function<void(const std::string&)> on_note;
  // For every worker that ends, whatever the reason.
  std::function<void(const WorkerDeath&)> on_death = [](const WorkerDeath& /*death*/) {};
  // Says how a worker died that will not be replaced.
  std::function<void(const std::string&)> on_loss;
  // For every worker that has been started.
  std::function<void(int rank, pid_t pid)> on_start = [](int /*rank*/, pid_t /*pid*/) {};
};

// Runs one host's workers. A dead one is replaced as the plan's restart rules allow. After that the
// others carry on without it, since a pool has use for any number of workers.
class Supervisor {
 public:
  // `coordinator` is the HOST:PORT that the workers call.
  Supervisor(LaunchPlan plan, std::string coordinator, SupervisorEvents events);
  ~Supervisor();

  // Starts the workers, and returns how many were lost once none is left. They die with the calling
  // thread. Throws std::system_error if they cannot be started, and then too none is left.
  int Run();

  // These two return at once, and are safe from any thread, also before Run.

  // Sends the workers `signal`, kills those that outlast the shutdown timeout and replaces none.
  void Stop(int signal);
  // Kills a worker that is alive but of no use, which then counts as a death. `reason` completes
  // "because". A pid that is not a worker's is ignored.
  void Condemn(pid_t pid, std::string reason);

 private:
  using Clock = std::chrono::steady_clock;
  struct Worker;
  struct Seat;
  struct Requests {
    std::vector<int> signals;
    std::map<pid_t, std::string> condemned;
  };

  void Wake() const;
  void Start(Seat& seat);
  void WaitForActivity() const;
  void ServeRequests();
  void KillOverdueWorkers();
  void Tend(Seat& seat);
  void Bury(Seat& seat, const ExitStatus& status);
  // False if the seat is given up instead.
  bool PlanRestart(Seat& seat, const std::string& death);
  void Restart(Seat& seat);
  void Lose(const std::string& death);
  bool is_stopping() const { return !signals_sent_.empty(); }

  const LaunchPlan plan_;
  const std::string coordinator_;
  const SupervisorEvents events_;

  std::mutex mutex_;
  Requests requests_;
  const Pipe wakeups_{O_NONBLOCK};

  // Only Run's thread touches these.
  std::vector<std::unique_ptr<Seat>> seats_;
  std::set<int> signals_sent_;
  std::optional<Clock::time_point> kill_time_;
  int losses_ = 0;
};

}  // namespace tessera
