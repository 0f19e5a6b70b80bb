#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/launcher/file_descriptor.h"
#include "daemon/launcher/launch_plan.h"

namespace tessera {

enum class Stream { kOut, kErr };

// All three are called on the thread that runs the supervisor.
struct SupervisorEvents {
  // A worker's line, with its prefix and without its end.
  std::function<void(Stream, const std::string&)> on_line;
  // What the supervisor did, such as replacing a worker.
  std::function<void(const std::string&)> on_note;
  // Says how a worker died that will not be replaced.
  std::function<void(const std::string&)> on_loss;
};

// Runs one host's workers. A dead one is replaced while the plan's restarts last. After that the
// others carry on without it, since a pool has use for any number of workers.
class Supervisor {
 public:
  // `coordinator` is the HOST:PORT that the workers call.
  Supervisor(LaunchPlan plan, std::string coordinator, SupervisorEvents events);
  ~Supervisor();

  // Starts the workers, and returns how many were lost once none is left. They die with the calling
  // thread. Throws std::system_error if they cannot be started, and then too none is left.
  int Run();

  // Sends the workers `signal`, kills those that outlast the shutdown timeout and replaces none.
  // Returns at once. Safe from any thread, also before Run.
  void Stop(int signal);

 private:
  using Clock = std::chrono::steady_clock;
  struct Worker;

  std::unique_ptr<Worker> Start(const WorkerPlan& plan) const;
  void WaitForActivity() const;
  void ForwardSignals();
  void KillOverdueWorkers();
  // Replaces or removes the worker if it has ended.
  void Tend(std::unique_ptr<Worker>& worker);

  const LaunchPlan plan_;
  const std::string coordinator_;
  const SupervisorEvents events_;
  // Carries the signals from Stop to Run.
  const Pipe stop_requests_{O_NONBLOCK};
  std::vector<std::unique_ptr<Worker>> workers_;
  std::set<int> signals_sent_;  // Empty until it is stopping.
  std::optional<Clock::time_point> kill_time_;
  int restarts_ = 0;
  int losses_ = 0;
};

}  // namespace tessera
