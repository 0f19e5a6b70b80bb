#include "daemon/cli/local_run.h"

#include <fmt/format.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <thread>
#include <utility>

#include "daemon/cli/job_request.h"
#include "daemon/cli/logging.h"
#include "daemon/cli/progress_display.h"
#include "daemon/cli/terminal.h"
#include "daemon/coordinator/job_folder.h"
#include "daemon/launcher/signals.h"
#include "daemon/launcher/supervisor.h"
#include "daemon/rpc/server.h"
#include "proto/job_state.h"
#include "proto/message_json.h"

namespace tessera {
namespace {

// Loading LibTorch from a cold network file system can take minutes.
constexpr std::chrono::seconds kStartTimeout{300};

struct Incident {
  enum class Kind { kWatchEnded, kSignal, kWorkerTrouble };

  Kind kind;
  std::string text;
};

// Lets one thread deal in order with what the others notice.
class IncidentQueue {
 public:
  void Push(Incident incident) {
    const std::lock_guard lock(mutex_);
    incidents_.push_back(std::move(incident));
    changed_.notify_one();
  }

  std::optional<Incident> Pop(std::chrono::seconds timeout) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, timeout, [&] { return !incidents_.empty(); })) return std::nullopt;
    Incident incident = std::move(incidents_.front());
    incidents_.pop_front();
    return incident;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Incident> incidents_;
};

class LocalRun {
 public:
  LocalRun(const LaunchPlan& plan, const std::filesystem::path& out)
      : listener_(plan.signals, [this](int /*signal*/) { incidents_.Push({Kind::kSignal}); }),
        server_({.listen = "127.0.0.1:0", .state_dir = out}),
        client_(server_.address()),
        supervisor_(plan, server_.address(), WorkerEvents()) {}

  const Client& client() const { return client_; }

  v1::Job Run(const std::string& job_id) {
    const std::unique_ptr<JobWatch> watch = client_.WatchJob(job_id);
    // From its first answer on, the watch is sure to hear of the job's end, even at a shutdown.
    watch->Next();
    const std::jthread workers([this](const std::stop_token& stop) { RunWorkers(stop); });
    std::packaged_task<v1::Job()> follow([&] { return Follow(*watch); });
    std::future<v1::Job> ended = follow.get_future();
    const std::jthread follower([&](const std::stop_token& stop) {
      const std::stop_callback on_stop(stop, [&] { watch->Interrupt(); });
      follow();
      incidents_.Push({Kind::kWatchEnded});
    });

    HandleIncidents(job_id);
    v1::Job job = ended.get();
    if (job.state() == v1::Job::FAILED && !start_failure_.empty()) {
      // The coordinator never met the worker, so all it knows is that it was shut down.
      job.set_error(start_failure_);
      ReplaceFile(std::filesystem::path(job.out_dir()) / "job.json", ToJson(job));
    }
    return job;
  }

 private:
  using Kind = Incident::Kind;

  SupervisorEvents WorkerEvents() {
    SupervisorEvents events = PrintingSupervisorEvents();
    // Standard output is for the job's result alone.
    events.on_line = [](Stream /*stream*/, const std::string& line) { PrintNote(line); };
    events.on_loss = [this, print = events.on_loss](const std::string& death) {
      print(death);
      incidents_.Push(
          {Kind::kWorkerTrouble, death + " before the job began. Its log may say why."});
    };
    return events;
  }

  void RunWorkers(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { supervisor_.Stop(SIGTERM); });
    try {
      supervisor_.Run();
    } catch (const std::exception& error) {
      incidents_.Push({Kind::kWorkerTrouble, error.what()});
    }
  }

  static v1::Job Follow(JobWatch& watch) {
    ProgressDisplay display;
    while (const std::optional<v1::Job> job = watch.Next()) {
      if (job->state() != v1::Job::PENDING) display.Show(*job);
      if (HasEnded(*job)) return *job;
    }
    throw std::runtime_error("the job's watch ended before the job did.");
  }

  void HandleIncidents(const std::string& job_id) {
    const Incident silence = {
        Kind::kWorkerTrouble,
        fmt::format("the workers did not all start within {} seconds. Their logs may say why.",
                    kStartTimeout.count())};
    bool cancelled = false;
    while (true) {
      const Incident incident = incidents_.Pop(kStartTimeout).value_or(silence);
      if (incident.kind == Kind::kWatchEnded) return;
      if (aborted_) continue;
      if (incident.kind == Kind::kWorkerTrouble) {
        // Once the job runs, the coordinator watches its workers.
        if (client_.GetJob(job_id).state() != v1::Job::PENDING) continue;
        start_failure_ = incident.text;
        Abort();
      } else if (std::exchange(cancelled, true)) {
        Abort();
      } else {
        client_.CancelJob(job_id);
        PrintNote("tessera: cancelling; a second Ctrl-C does not wait for the workers");
      }
    }
  }

  // Ends the job at once: as cancelled if that was asked for, and otherwise as failed.
  void Abort() {
    aborted_ = true;
    server_.Shutdown();
    supervisor_.Stop(SIGKILL);
  }

  IncidentQueue incidents_;
  const SignalListener listener_;
  Server server_;
  const Client client_;
  Supervisor supervisor_;
  bool aborted_ = false;
  std::string start_failure_;
};

}  // namespace

v1::Job RunLocally(const JobFile& file, const LaunchPlan& plan, const std::filesystem::path& out) {
  const int workers = static_cast<int>(plan.workers.size());
  LocalRun run(plan, out);
  const v1::Job job = SubmitJob(run.client(), file, workers, out);
  PrintNote(fmt::format("training {} with {} worker{}", Printable(job.name()), workers,
                        workers == 1 ? "" : "s"));
  return run.Run(job.id());
}

}  // namespace tessera
