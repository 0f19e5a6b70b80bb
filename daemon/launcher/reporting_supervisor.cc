#include "daemon/launcher/reporting_supervisor.h"

#include <chrono>
#include <thread>
#include <utility>

#include "daemon/rpc/client.h"
#include "proto/message_text.h"

namespace tessera {
namespace {

constexpr std::chrono::milliseconds kCallInterval{500};
// Short, since the launcher's exit waits for a call.
constexpr std::chrono::seconds kCallDeadline{2};
constexpr size_t kMaxUntoldDeaths = 64;
// More than a LogTail holds, even with every byte spelled out.
constexpr size_t kMaxTextBytes = size_t{64} << 10;

}  // namespace

ReportingSupervisor::ReportingSupervisor(const LaunchPlan& plan, const std::string& coordinator,
                                         const Credentials& credentials, SupervisorEvents events)
    : launcher_id_(plan.launcher_id),
      client_(std::make_unique<Client>(
          coordinator, ClientOptions{.deadline = kCallDeadline, .credentials = credentials})),
      supervisor_(plan, coordinator, WithReports(std::move(events))) {}

ReportingSupervisor::~ReportingSupervisor() = default;

int ReportingSupervisor::Run() {
  const std::jthread caller([this](const std::stop_token& stop) { ConferUntilStopped(stop); });
  return supervisor_.Run();
}

SupervisorEvents ReportingSupervisor::WithReports(SupervisorEvents events) {
  events.on_death = [this, on_death = std::move(events.on_death)](const WorkerDeath& death) {
    {
      const std::lock_guard lock(mutex_);
      new_deaths_.push_back(death);
      live_pids_.erase(death.rank);
    }
    news_.notify_one();
    on_death(death);
  };
  events.on_start = [this, on_start = std::move(events.on_start)](int rank, pid_t pid) {
    {
      const std::lock_guard lock(mutex_);
      live_pids_[rank] = pid;
    }
    on_start(rank, pid);
  };
  return events;
}

void ReportingSupervisor::ConferUntilStopped(const std::stop_token& stop) {
  for (bool is_last = false; !is_last;) {
    {
      std::unique_lock lock(mutex_);
      news_.wait_for(lock, stop, kCallInterval, [&] { return !new_deaths_.empty(); });
      is_last = stop.stop_requested();
      for (WorkerDeath& death : std::exchange(new_deaths_, {})) {
        if (untold_deaths_.size() == kMaxUntoldDeaths) untold_deaths_.pop_front();
        untold_deaths_.push_back(std::move(death));
      }
    }
    if (!is_last || !untold_deaths_.empty()) Confer();
  }
}

void ReportingSupervisor::Confer() {
  v1::SuperviseRequest request;
  request.set_launcher(launcher_id_);
  for (const WorkerDeath& death : untold_deaths_) {
    v1::WorkerExit& exit = *request.add_exits();
    exit.set_pid(death.pid);
    exit.set_launch_rank(death.rank);
    exit.set_how(ToMessageText(death.how, kMaxTextBytes));
    exit.set_log_tail(ToMessageText(death.log_tail, kMaxTextBytes));
    exit.set_is_replaced(death.is_replaced);
  }
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [rank, pid] : live_pids_) {
      v1::LiveWorker& worker = *request.add_workers();
      worker.set_pid(pid);
      worker.set_launch_rank(rank);
    }
  }
  v1::SuperviseResponse response;
  try {
    response = client_->Supervise(request);
  } catch (const RpcError&) {
    // The workers meet the same trouble, and log it.
    return;
  }
  untold_deaths_.clear();
  for (const v1::StuckWorker& worker : response.stuck())
    supervisor_.Condemn(worker.pid(), "it " + worker.how());
}

}  // namespace tessera
