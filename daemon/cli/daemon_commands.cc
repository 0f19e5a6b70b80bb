// The commands that run until a signal ends them.

#include <csignal>
#include <semaphore>
#include <stdexcept>
#include <string>
#include <utility>

#include "daemon/cli/commands.h"
#include "daemon/cli/logging.h"
#include "daemon/cli/terminal.h"
#include "daemon/launcher/signals.h"
#include "daemon/launcher/supervisor.h"
#include "daemon/rpc/server.h"

namespace tessera {

ExitCode RunServe(const Arguments& arguments) {
  // A log reader that goes away must not take the jobs with it.
  std::signal(SIGPIPE, SIG_IGN);
  StartLogging(LogDetail::kEvents);
  std::counting_semaphore<> signalled(0);
  const SignalListener listener({SIGINT, SIGTERM, SIGHUP},
                                [&](int /*signal*/) { signalled.release(); });
  Server server({.listen = arguments.listen, .state_dir = arguments.state_dir});
  PrintValue("address", server.address(), arguments.json);
  signalled.acquire();
  server.Shutdown();
  return ExitCode::kSuccess;
}

ExitCode RunLaunch(const Arguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);
  const Environment environment = CurrentEnvironment();
  const LaunchFlags flags(arguments.launch_flags, environment);
  const LaunchPlan plan = PlanLaunch(flags, environment, ProbeMachine());
  const std::string coordinator = ToString(ParseHostPort(arguments.coordinator));
  Supervisor supervisor(plan, coordinator, PrintingSupervisorEvents());

  bool interrupted = false;
  const SignalListener listener(plan.signals, [&](int signal) {
    const bool is_impatient = signal == SIGINT && std::exchange(interrupted, true);
    const int forwarded = is_impatient ? SIGKILL : signal;
    supervisor.Stop(forwarded);
    PrintNote("tessera: sent " + SignalName(forwarded) + " to the workers");
  });
  const int losses = supervisor.Run();
  if (losses == 0) return ExitCode::kSuccess;
  throw std::runtime_error(std::to_string(losses) + " of " + std::to_string(plan.workers.size()) +
                           " workers died and were not replaced. Their logs above may say why; "
                           "--max-restarts sets how many are replaced.");
}

}  // namespace tessera
