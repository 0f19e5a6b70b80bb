// The commands that call a running coordinator.

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "daemon/cli/commands.h"
#include "daemon/cli/job_request.h"
#include "daemon/cli/job_text.h"
#include "daemon/cli/patient_client.h"
#include "daemon/cli/progress_display.h"
#include "daemon/cli/recovery_text.h"
#include "daemon/cli/terminal.h"
#include "proto/job_state.h"
#include "proto/message_json.h"

namespace tessera {
namespace {

enum class Updates { kAsProgress, kAsJsonLines };

// Returns the job once it has ended. Ctrl-C ends only the watching.
v1::Job Follow(PatientClient& coordinator, const std::string& id, Updates updates) {
  ProgressDisplay display;
  const std::optional<v1::Job> ended = coordinator.Watch(id, [&](const v1::Job& job) {
    if (updates == Updates::kAsJsonLines) {
      PrintJson(ToJson(job, JsonLayout::kOneLine));
      CheckResultsWritten();
    } else {
      display.Show(job);
    }
    return false;
  });
  if (ended) return *ended;
  throw std::runtime_error("stopped watching. The job goes on; `tessera cancel " + id +
                           "` stops it.");
}

// Returns the job once it has adopted this schedule or a later one.
v1::Job AwaitSchedule(PatientClient& coordinator, const std::string& id, int64_t revision) {
  const auto has_adopted = [&](const v1::Job& job) { return job.sync().revision() >= revision; };
  const std::optional<v1::Job> job = coordinator.Watch(id, has_adopted);
  if (!job) {
    throw std::runtime_error("stopped waiting. The request stands; `tessera status " + id +
                             "` shows when the job has adopted it.");
  }
  if (has_adopted(*job)) return *job;
  throw std::runtime_error("the job ended as " + v1::Job::State_Name(job->state()) +
                           " before it adopted the interval.");
}

v1::Job Submit(PatientClient& coordinator, const JobFile& file, const Arguments& arguments) {
  v1::CreateJobRequest request = JobRequest(file, arguments.workers, arguments.out);
  request.set_min_worker_count(arguments.min_workers);
  request.set_request_id(RequestIdOf(arguments));
  try {
    return coordinator.Call([&](const Client& client) { return SubmitJob(client, file, request); });
  } catch (const RpcError& error) {
    if (!IsOutage(error)) throw;
    throw std::runtime_error(std::string(error.what()) +
                             "\nThe job may have been accepted. To be sure of one job and no more, "
                             "repeat this command with --request-id " +
                             request.request_id());
  }
}

template <typename Message>
std::string JsonArray(const std::vector<Message>& messages) {
  std::string json = "[";
  for (const Message& message : messages) {
    json += json.size() == 1 ? "\n  " : ",\n  ";
    json += ToJson(message, JsonLayout::kOneLine);
    json.pop_back();  // Its newline.
  }
  return json + (messages.empty() ? "]" : "\n]");
}

}  // namespace

ExitCode RunSubmit(const Arguments& arguments) {
  const JobFile file = LoadJobFile(arguments.job_file, arguments.overrides);
  PatientClient coordinator(arguments);
  v1::Job job = Submit(coordinator, file, arguments);
  // Standard output holds the id alone, or one JSON value, so that a script can take it whole.
  if (arguments.json) {
    PrintNote("submitted job " + job.id());
  } else {
    PrintResult(job.id());
  }
  if (!arguments.no_wait) job = Follow(coordinator, job.id(), Updates::kAsProgress);
  if (arguments.json) {
    PrintJson(ToJson(job));
  } else if (!arguments.no_wait) {
    PrintNote(JobReport(job));
  }
  return arguments.no_wait ? ExitCode::kSuccess : ExitCodeFor(job);
}

ExitCode RunList(const Arguments& arguments) {
  const Client client(arguments.coordinator);
  if (arguments.json) {
    PrintJson(arguments.list_workers ? JsonArray(client.ListWorkers())
                                     : JsonArray(client.ListJobs()));
  } else {
    PrintResult(arguments.list_workers ? WorkerTable(client.ListWorkers())
                                       : JobTable(client.ListJobs()));
  }
  return ExitCode::kSuccess;
}

ExitCode RunStatus(const Arguments& arguments) {
  const v1::Job job = Client(arguments.coordinator).GetJob(arguments.job_id);
  PrintJob(job, arguments.json);
  if (!arguments.json && !job.error().empty()) PrintResult("\n" + job.error());
  return ExitCode::kSuccess;
}

ExitCode RunWatch(const Arguments& arguments) {
  const Updates updates = arguments.json ? Updates::kAsJsonLines : Updates::kAsProgress;
  PatientClient coordinator(arguments);
  const v1::Job job = Follow(coordinator, arguments.job_id, updates);
  if (!arguments.json) PrintResult(JobReport(job));
  return ExitCodeFor(job);
}

ExitCode RunCancel(const Arguments& arguments) {
  PatientClient coordinator(arguments);
  v1::Job job =
      coordinator.Call([&](const Client& client) { return client.CancelJob(arguments.job_id); });
  if (!HasEnded(job) && !arguments.no_wait) {
    job = Follow(coordinator, job.id(), Updates::kAsProgress);
  }
  if (HasEnded(job) && job.state() != v1::Job::CANCELLED) {
    PrintNote("tessera: the job had already ended.");
  }
  PrintJob(job, arguments.json);
  return ExitCode::kSuccess;
}

ExitCode RunSync(const Arguments& arguments) {
  PatientClient coordinator(arguments);
  v1::Job job = coordinator.Call([&](const Client& client) {
    return client.SetSyncInterval(arguments.job_id, arguments.sync_interval);
  });
  const int64_t revision = job.sync().requested().revision();
  if (!arguments.no_wait && job.sync().revision() < revision) {
    job = AwaitSchedule(coordinator, job.id(), revision);
  }
  if (job.sync().revision() > revision)
    PrintNote("tessera: a later request has replaced this one.");
  if (job.sync().replicas() == 1) {
    PrintNote("tessera: the job has one replica and so no syncs; the interval does nothing.");
  } else if (!arguments.json) {
    PrintResult(SyncScheduleLine(job.sync()));
  }
  if (arguments.json) PrintJson(ToJson(job));
  return ExitCode::kSuccess;
}

ExitCode RunCheckpoint(const Arguments& arguments) {
  PatientClient coordinator(arguments);
  const std::string request_id = RequestIdOf(arguments);
  std::optional<v1::Operation> operation = coordinator.Call(
      [&](const Client& client) { return client.CheckpointJob(arguments.job_id, request_id); });
  if (!arguments.no_wait) operation = coordinator.Await(*operation);
  if (!operation) {
    throw std::runtime_error("stopped waiting. The request stands; `tessera status " +
                             arguments.job_id + "` shows the latest checkpoint.");
  }
  if (arguments.json) {
    PrintJson(ToJson(*operation));
  } else if (arguments.no_wait) {
    PrintResult(operation->name());
  } else if (operation->has_checkpoint()) {
    PrintNote("checkpoint: " + Printable(CheckpointLine(operation->checkpoint())));
    PrintResult(Printable(operation->checkpoint().path()));
  }
  if (!operation->has_error()) return ExitCode::kSuccess;
  throw std::runtime_error("no checkpoint was written: " + operation->error().message());
}

}  // namespace tessera
