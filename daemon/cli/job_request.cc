#include "daemon/cli/job_request.h"

#include <algorithm>
#include <string_view>

#include "daemon/cli/job_text.h"
#include "daemon/cli/terminal.h"
#include "proto/message_json.h"

namespace tessera {
namespace {

bool IsAboutSpec(const RpcError& error) {
  return error.reason() == "INVALID_SPEC" || error.reason() == "MISSING_INPUT" ||
         (error.reason() == "PATH_NOT_ALLOWED" && error.field() != "out_dir");
}

}  // namespace

int DefaultWorkerCount(int available, int replicas) {
  return std::max(1, available / replicas) * replicas;
}

v1::CreateJobRequest JobRequest(const JobFile& file, int workers,
                                const std::filesystem::path& out) {
  v1::CreateJobRequest request;
  *request.mutable_spec() = file.spec;
  request.set_worker_count(workers);
  if (!out.empty()) request.set_out_dir(std::filesystem::absolute(out).string());
  return request;
}

v1::Job SubmitJob(const Client& client, const JobFile& file, const v1::CreateJobRequest& request) {
  try {
    return client.CreateJob(request);
  } catch (const RpcError& error) {
    if (!IsAboutSpec(error)) throw;
    std::string_view message = error.what();
    const std::string prefix = error.field() + ": ";
    if (message.starts_with(prefix)) message.remove_prefix(prefix.size());
    throw file.sources.ErrorAt(error.field(), std::string(message));
  }
}

void PrintJob(const v1::Job& job, bool json) {
  if (json) {
    PrintJson(ToJson(job));
  } else {
    PrintResult(JobReport(job));
  }
}

ExitCode ExitCodeFor(const v1::Job& job) {
  if (job.state() == v1::Job::SUCCEEDED) return ExitCode::kSuccess;
  const bool cancelled = job.state() == v1::Job::CANCELLED;
  PrintNote("tessera: the job " + (cancelled ? "was cancelled." : "failed: " + job.error()));
  return ExitCode::kFailure;
}

}  // namespace tessera
