#include "daemon/launcher/supervisor.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "daemon/launcher/child_process.h"
#include "daemon/launcher/log_relay.h"
#include "daemon/launcher/log_tail.h"

namespace tessera {
namespace {

using std::chrono::milliseconds;

// A process closes its pipes a moment before it can be waited for.
constexpr milliseconds kShortestWait{2};
// How a worker says that another like it would fare no better.
constexpr int kHopelessExitCode = 2;

double InSeconds(milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

std::string Describe(const WorkerDeath& death) {
  return fmt::format("rank {} (pid {}) {}", death.rank, death.pid, death.how);
}

struct Supervisor::Worker {
  Worker(LogRelay out, LogRelay err, const Command& command, int out_pipe, int err_pipe)
      : out(std::move(out)), err(std::move(err)), process(command, out_pipe, err_pipe) {}

  LogRelay out;
  LogRelay err;
  ChildProcess process;
  // Why the supervisor has killed it, if it has.
  std::string verdict;
};

// The place of one local rank, which one worker after another fills.
struct Supervisor::Seat {
  const WorkerPlan& plan;
  RestartBudget budget;
  int restarts = 0;
  Clock::time_point start_time;
  LogTail log_tail;
  // With neither of these two, the seat is given up.
  std::unique_ptr<Worker> worker;
  std::optional<Clock::time_point> restart_time;
};

Supervisor::Supervisor(LaunchPlan plan, std::string coordinator, SupervisorEvents events)
    : plan_(std::move(plan)), coordinator_(std::move(coordinator)), events_(std::move(events)) {}

Supervisor::~Supervisor() = default;

int Supervisor::Run() {
  try {
    for (const std::string& note : plan_.notes)
      events_.on_note(note);
    for (const WorkerPlan& plan : plan_.workers) {
      seats_.push_back(std::make_unique<Seat>(plan, RestartBudget(plan_.restart)));
      Start(*seats_.back());
    }
    while (!seats_.empty()) {
      WaitForActivity();
      ServeRequests();
      for (const std::unique_ptr<Seat>& seat : seats_)
        Tend(*seat);
      std::erase_if(seats_, [](const auto& seat) { return !seat->worker && !seat->restart_time; });
      KillOverdueWorkers();
    }
  } catch (...) {
    seats_.clear();
    throw;
  }
  return losses_;
}

void Supervisor::Stop(int signal) {
  const std::lock_guard lock(mutex_);
  requests_.signals.push_back(signal);
  Wake();
}

void Supervisor::Condemn(pid_t pid, std::string reason) {
  const std::lock_guard lock(mutex_);
  requests_.condemned[pid] = std::move(reason);
  Wake();
}

void Supervisor::Wake() const {
  [[maybe_unused]] const ssize_t written = write(wakeups_.writer.get(), "!", 1);
}

void Supervisor::Start(Seat& seat) {
  seat.start_time = Clock::now();
  seat.log_tail = {};
  const WorkerPlan& plan = seat.plan;
  const std::filesystem::path folder =
      plan_.log_dir / fmt::format("attempt_{}/{}", seat.restarts, plan.local_rank);
  const auto relay = [&](Pipe& pipe, LogStream stream, StreamRoute route, const char* file) {
    const auto on_line = [this, &seat, stream, route](std::string_view line) {
      seat.log_tail.Add(line);
      if (route.console) events_.on_line(stream, seat.plan.log_prefix + std::string(line));
    };
    return LogRelay(std::move(pipe.reader), route.file ? folder / file : "", on_line);
  };
  Command command = plan.command;
  command.environment["TESSERA_COORDINATOR"] = coordinator_;
  command.environment["TORCHELASTIC_RESTART_COUNT"] = std::to_string(seat.restarts);
  command.environment["TORCHELASTIC_ERROR_FILE"] =
      plan_.log_dir.empty() ? "" : (folder / "error.json").string();
  Pipe out;
  Pipe err;
  seat.worker = std::make_unique<Worker>(relay(out, LogStream::kOut, plan.out, "stdout.log"),
                                         relay(err, LogStream::kErr, plan.err, "stderr.log"),
                                         command, out.writer.get(), err.writer.get());
  events_.on_start(plan.rank, seat.worker->process.pid());
}

void Supervisor::WaitForActivity() const {
  milliseconds timeout = plan_.monitor_interval;
  const auto wake_by = [&](const std::optional<Clock::time_point>& time) {
    if (time) timeout = std::min(timeout, std::chrono::ceil<milliseconds>(*time - Clock::now()));
  };
  wake_by(kill_time_);
  std::vector<pollfd> watched = {{.fd = wakeups_.reader.get(), .events = POLLIN}};
  for (const std::unique_ptr<Seat>& seat : seats_) {
    wake_by(seat->restart_time);
    const Worker* const worker = seat->worker.get();
    if (worker == nullptr) continue;
    watched.push_back({.fd = worker->out.descriptor(), .events = POLLIN});
    watched.push_back({.fd = worker->err.descriptor(), .events = POLLIN});
    if (worker->out.descriptor() < 0 && worker->err.descriptor() < 0) timeout = kShortestWait;
  }
  poll(watched.data(), watched.size(), static_cast<int>(std::max(timeout, kShortestWait).count()));
}

void Supervisor::ServeRequests() {
  char wakeup = 0;
  while (read(wakeups_.reader.get(), &wakeup, 1) == 1) {
  }
  Requests requests;
  {
    const std::lock_guard lock(mutex_);
    std::swap(requests, requests_);
  }
  for (const int signal : requests.signals) {
    if (!is_stopping()) kill_time_ = Clock::now() + plan_.shutdown_timeout;
    signals_sent_.insert(signal);
  }
  for (const std::unique_ptr<Seat>& seat : seats_) {
    if (is_stopping()) seat->restart_time.reset();
    Worker* const worker = seat->worker.get();
    if (worker == nullptr) continue;
    for (const int signal : requests.signals)
      worker->process.Signal(signal);
    const auto condemned = requests.condemned.find(worker->process.pid());
    if (condemned != requests.condemned.end() && !worker->process.Poll()) {
      worker->verdict = condemned->second;
      worker->process.Signal(SIGKILL);
    }
  }
}

void Supervisor::KillOverdueWorkers() {
  if (!kill_time_ || Clock::now() < *kill_time_) return;
  kill_time_.reset();
  signals_sent_.insert(SIGKILL);
  for (const std::unique_ptr<Seat>& seat : seats_) {
    Worker& worker = *seat->worker;
    const double grace = InSeconds(plan_.shutdown_timeout);
    events_.on_note(fmt::format(
        "rank {} (pid {}) did not end within {} s, and is killed. If it was saving a checkpoint, "
        "raise --shutdown-timeout.",
        seat->plan.rank, worker.process.pid(), grace));
    worker.verdict = fmt::format("it did not end within {} s of being told to", grace);
    worker.process.Signal(SIGKILL);
  }
}

void Supervisor::Tend(Seat& seat) {
  if (seat.worker) {
    seat.worker->out.Pump();
    seat.worker->err.Pump();
    if (const std::optional<ExitStatus> status = seat.worker->process.Poll()) Bury(seat, *status);
  }
  if (seat.restart_time && Clock::now() >= *seat.restart_time) Restart(seat);
}

void Supervisor::Bury(Seat& seat, const ExitStatus& status) {
  Worker& worker = *seat.worker;
  worker.out.Finish();
  worker.err.Finish();
  WorkerDeath death = {.rank = seat.plan.rank,
                       .pid = worker.process.pid(),
                       .how = Describe(status),
                       .log_tail = seat.log_tail.Text()};
  if (status.signal == SIGKILL && !worker.verdict.empty()) {
    death.how = "was killed by its launcher, because " + worker.verdict;
  } else if (signals_sent_.contains(status.signal)) {
    death.how = "was ended by its launcher";
  }
  seat.worker.reset();

  if (is_stopping()) {
    if (status.signal != 0 && !signals_sent_.contains(status.signal)) Lose(Describe(death));
  } else if (status.code == kHopelessExitCode) {
    Lose(Describe(death) + ", as any replacement would");
  } else {
    death.is_replaced = PlanRestart(seat, Describe(death));
  }
  events_.on_death(death);
}

bool Supervisor::PlanRestart(Seat& seat, const std::string& death) {
  const Clock::time_point now = Clock::now();
  const std::optional<milliseconds> wait =
      seat.budget.Spend(std::chrono::floor<milliseconds>(now - seat.start_time));
  if (!wait) {
    Lose(fmt::format("{}, and --max-restarts {} is used up", death, *plan_.restart.max_restarts));
    return false;
  }
  seat.restart_time = now + *wait;
  const std::optional<int> limit = plan_.restart.max_restarts;
  events_.on_note(
      fmt::format("{}; restart {}{} follows {}", death, seat.budget.restarts_in_a_row(),
                  limit ? fmt::format(" of {}", *limit) : "",
                  wait->count() == 0 ? "now" : fmt::format("in {} s", InSeconds(*wait))));
  return true;
}

void Supervisor::Restart(Seat& seat) {
  seat.restart_time.reset();
  ++seat.restarts;
  try {
    Start(seat);
  } catch (const std::system_error& error) {
    // It has started before, so the cause may pass: an upgrade under way, or a lack of memory.
    PlanRestart(seat, fmt::format("rank {}: {}", seat.plan.rank, error.what()));
  }
}

void Supervisor::Lose(const std::string& death) {
  ++losses_;
  events_.on_loss(death);
}

}  // namespace tessera
