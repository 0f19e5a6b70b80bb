#include "daemon/launcher/supervisor.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "daemon/launcher/child_process.h"
#include "daemon/launcher/log_relay.h"

namespace tessera {
namespace {

// A process closes its pipes a moment before it can be waited for.
constexpr std::chrono::milliseconds kShortestWait{2};

}  // namespace

struct Supervisor::Worker {
  Worker(const WorkerPlan& plan, LogRelay out, LogRelay err, const Command& command, int out_pipe,
         int err_pipe)
      : plan(plan),
        out(std::move(out)),
        err(std::move(err)),
        process(command, out_pipe, err_pipe) {}

  const WorkerPlan& plan;
  LogRelay out;
  LogRelay err;
  ChildProcess process;
};

Supervisor::Supervisor(LaunchPlan plan, std::string coordinator, SupervisorEvents events)
    : plan_(std::move(plan)), coordinator_(std::move(coordinator)), events_(std::move(events)) {}

Supervisor::~Supervisor() = default;

int Supervisor::Run() {
  try {
    for (const std::string& note : plan_.notes)
      events_.on_note(note);
    for (const WorkerPlan& plan : plan_.workers)
      workers_.push_back(Start(plan));
    while (!workers_.empty()) {
      WaitForActivity();
      ForwardSignals();
      for (std::unique_ptr<Worker>& worker : workers_)
        Tend(worker);
      std::erase(workers_, nullptr);
      KillOverdueWorkers();
    }
  } catch (...) {
    workers_.clear();
    throw;
  }
  return losses_;
}

void Supervisor::Stop(int signal) {
  const auto byte = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t written = write(stop_requests_.writer.get(), &byte, 1);
}

std::unique_ptr<Supervisor::Worker> Supervisor::Start(const WorkerPlan& plan) const {
  const std::filesystem::path folder =
      plan_.log_dir / fmt::format("attempt_{}/{}", restarts_, plan.local_rank);
  const auto relay = [&](Pipe& pipe, Stream stream, StreamRoute route, const char* file) {
    const auto on_line = [this, &plan, stream, route](std::string_view line) {
      if (route.console) events_.on_line(stream, plan.log_prefix + std::string(line));
    };
    return LogRelay(std::move(pipe.reader), route.file ? folder / file : "", on_line);
  };
  Command command = plan.command;
  command.environment["TESSERA_COORDINATOR"] = coordinator_;
  command.environment["TORCHELASTIC_RESTART_COUNT"] = std::to_string(restarts_);
  command.environment["TORCHELASTIC_ERROR_FILE"] =
      plan_.log_dir.empty() ? "" : (folder / "error.json").string();
  Pipe out;
  Pipe err;
  return std::make_unique<Worker>(plan, relay(out, Stream::kOut, plan.out, "stdout.log"),
                                  relay(err, Stream::kErr, plan.err, "stderr.log"), command,
                                  out.writer.get(), err.writer.get());
}

void Supervisor::WaitForActivity() const {
  std::chrono::milliseconds timeout = plan_.monitor_interval;
  if (kill_time_) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(*kill_time_ - Clock::now());
    timeout = std::min(timeout, left);
  }
  std::vector<pollfd> watched = {{.fd = stop_requests_.reader.get(), .events = POLLIN}};
  for (const std::unique_ptr<Worker>& worker : workers_) {
    watched.push_back({.fd = worker->out.descriptor(), .events = POLLIN});
    watched.push_back({.fd = worker->err.descriptor(), .events = POLLIN});
    if (worker->out.descriptor() < 0 && worker->err.descriptor() < 0) timeout = kShortestWait;
  }
  poll(watched.data(), watched.size(), static_cast<int>(std::max(timeout, kShortestWait).count()));
}

void Supervisor::ForwardSignals() {
  char signal = 0;
  while (read(stop_requests_.reader.get(), &signal, 1) == 1) {
    if (signals_sent_.empty()) kill_time_ = Clock::now() + plan_.shutdown_timeout;
    signals_sent_.insert(signal);
    for (const std::unique_ptr<Worker>& worker : workers_)
      worker->process.Signal(signal);
  }
}

void Supervisor::KillOverdueWorkers() {
  if (!kill_time_ || Clock::now() < *kill_time_) return;
  kill_time_.reset();
  signals_sent_.insert(SIGKILL);
  for (const std::unique_ptr<Worker>& worker : workers_) {
    events_.on_note(fmt::format("rank {} (pid {}) did not end within {} s, and is killed",
                                worker->plan.rank, worker->process.pid(),
                                std::chrono::duration<double>(plan_.shutdown_timeout).count()));
    worker->process.Signal(SIGKILL);
  }
}

void Supervisor::Tend(std::unique_ptr<Worker>& worker) {
  worker->out.Pump();
  worker->err.Pump();
  const std::optional<ExitStatus> status = worker->process.Poll();
  if (!status) return;

  worker->out.Finish();
  worker->err.Finish();
  const WorkerPlan& plan = worker->plan;
  std::string death =
      fmt::format("rank {} (pid {}) {}", plan.rank, worker->process.pid(), Describe(*status));
  worker.reset();
  const bool stopping = !signals_sent_.empty();
  if (stopping && (status->signal == 0 || signals_sent_.contains(status->signal))) return;

  if (!stopping && restarts_ < plan_.max_restarts) {
    ++restarts_;
    try {
      worker = Start(plan);
      events_.on_note(fmt::format("{}; restart {} of {} is pid {}", death, restarts_,
                                  plan_.max_restarts, worker->process.pid()));
      return;
    } catch (const std::system_error& error) {
      death += fmt::format("; {}", error.what());
    }
  }
  ++losses_;
  events_.on_loss(death);
}

}  // namespace tessera
