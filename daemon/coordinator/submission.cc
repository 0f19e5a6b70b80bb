#include "daemon/coordinator/submission.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <random>
#include <string>

#include "daemon/coordinator/job_folder.h"
#include "daemon/coordinator/refusal.h"
#include "daemon/planner/hardware.h"
#include "daemon/spec/normalize.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Reason = Refusal::Reason;

constexpr size_t kMaxRequestIdBytes = 128;

// Random, so that it names no folder that an earlier coordinator left. The leading letter keeps
// scripts and YAML from reading it as a number.
std::string NewJobId() {
  std::random_device random;
  return fmt::format("j{:08x}{:04x}", random(), random() & 0xffff);
}

[[noreturn]] void RefuseField(const std::string& field, const std::string& cause) {
  throw Refusal(Reason::kInvalidRequest, field + ": " + cause, field);
}

[[noreturn]] void RefuseSpec(Reason reason, const SpecError& error) {
  const std::string place = error.field().empty() ? "" : error.field() + ": ";
  throw Refusal(reason, place + error.what(), error.field());
}

[[noreturn]] void RefuseFolder(const std::exception& error) {
  throw Refusal(Reason::kOutDirUnusable,
                fmt::format("{}. Choose another folder for the job.", error.what()), "out_dir");
}

void CheckFields(const v1::CreateJobRequest& request) {
  if (!request.has_spec()) RefuseField("spec", "a job needs one.");
  if (request.worker_count() < 0) {
    RefuseField("worker_count",
                fmt::format("{} is negative. Give a count, or 0 for the whole pool.",
                            request.worker_count()));
  }
  if (request.request_id().size() > kMaxRequestIdBytes) {
    RefuseField("request_id", fmt::format("it may have at most {} bytes.", kMaxRequestIdBytes));
  }
  const std::string& out_dir = request.out_dir();
  if (out_dir.find('\0') != std::string::npos) RefuseField("out_dir", "it holds a NUL character.");
  if (!out_dir.empty() && !out_dir.starts_with('/')) {
    RefuseField("out_dir", fmt::format("\"{}\" is relative. Give an absolute path.", out_dir));
  }
}

v1::JobSpec CheckedSpec(const v1::JobSpec& given, int worker_count) {
  v1::JobSpec spec;
  try {
    spec = NormalizeJob(given);
  } catch (const SpecError& error) {
    RefuseSpec(Reason::kInvalidSpec, error);
  }
  try {
    CheckWorkerCount(worker_count, spec.parallel().replicas());
  } catch (const std::invalid_argument& error) {
    throw Refusal(Reason::kInvalidRequest, error.what(), "worker_count");
  }
  try {
    CheckInputsExist(spec);
  } catch (const SpecError& error) {
    RefuseSpec(Reason::kMissingInput, error);
  }
  return spec;
}

// Two ways to write one folder give one string.
std::string CheckedFolder(const fs::path& given) {
  try {
    const fs::path folder = fs::weakly_canonical(given);
    CheckFolderUsable(folder);
    return folder.has_filename() ? folder : folder.parent_path();
  } catch (const std::runtime_error& error) {
    RefuseFolder(error);
  }
}

}  // namespace

uint64_t HashOf(const v1::CreateJobRequest& request) {
  v1::CreateJobRequest essence = request;
  essence.clear_validate_only();
  const std::string bytes = essence.SerializeAsString();
  return XXH3_64bits(bytes.data(), bytes.size());
}

JobSubmitted PrepareSubmission(const v1::CreateJobRequest& request, const fs::path& jobs_dir) {
  CheckFields(request);
  const std::string job_id = NewJobId();
  const fs::path out_dir = request.out_dir();
  return {.job_id = job_id,
          .spec = CheckedSpec(request.spec(), request.worker_count()),
          .worker_count = request.worker_count(),
          .out_dir = CheckedFolder(out_dir.empty() ? jobs_dir / job_id : out_dir),
          .request_id = request.request_id(),
          .request_hash = HashOf(request)};
}

void MakeJobFolder(const JobSubmitted& submission) {
  try {
    MakeFolder(submission.out_dir);
  } catch (const std::runtime_error& error) {
    RefuseFolder(error);
  }
}

}  // namespace tessera
