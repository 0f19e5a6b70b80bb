#include "daemon/coordinator/submission.h"

#include <fmt/format.h>
#include <google/protobuf/util/message_differencer.h>
#include <xxhash.h>

#include <optional>
#include <random>
#include <string>

#include "daemon/coordinator/job_folder.h"
#include "daemon/coordinator/job_record.h"
#include "daemon/coordinator/refusal.h"
#include "daemon/coordinator/requests.h"
#include "daemon/planner/hardware.h"
#include "daemon/spec/normalize.h"
#include "proto/checkpoint.pb.h"
#include "proto/resumption.h"
#include "serializer/job_folder.h"
#include "serializer/manifest.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Reason = Refusal::Reason;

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
  const int fewest = request.min_worker_count();
  if (fewest < 0 || (request.worker_count() > 0 && fewest > request.worker_count())) {
    RefuseField("min_worker_count",
                fmt::format("{} is not between 1 and worker_count. Give the fewest workers that "
                            "the job may run on, or 0 to keep its size.",
                            fewest));
  }
  CheckRequestId(request.request_id());
  const std::string& out_dir = request.out_dir();
  if (out_dir.find('\0') != std::string::npos) RefuseField("out_dir", "it holds a NUL character.");
  if (!out_dir.empty() && !out_dir.starts_with('/')) {
    RefuseField("out_dir", fmt::format("\"{}\" is relative. Give an absolute path.", out_dir));
  }
}

void CheckMultiple(int workers, const v1::JobSpec& spec, const char* field) {
  try {
    CheckWorkerCount(workers, spec.parallel().replicas());
  } catch (const std::invalid_argument& error) {
    throw Refusal(Reason::kInvalidRequest, error.what(), field);
  }
}

v1::JobSpec CheckedSpec(const v1::CreateJobRequest& request, const JobRoots& roots) {
  v1::JobSpec spec;
  try {
    spec = NormalizeJob(request.spec());
  } catch (const SpecError& error) {
    RefuseSpec(Reason::kInvalidSpec, error);
  }
  CheckMultiple(request.worker_count(), spec, "worker_count");
  CheckMultiple(request.min_worker_count(), spec, "min_worker_count");
  roots.CheckInputs(spec);
  return spec;
}

// A job that resumes never reads what it first started from, which may have been cleared away.
void RequireInputs(v1::JobSpec spec, bool resumes) {
  if (resumes) spec.clear_init();
  try {
    CheckInputsExist(spec);
  } catch (const SpecError& error) {
    RefuseSpec(Reason::kMissingInput, error);
  }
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

struct FoundCheckpoint {
  fs::path path;
  v1::CheckpointManifest manifest;
};

std::optional<FoundCheckpoint> NewestCheckpoint(const fs::path& folder, const JobRoots& roots) {
  roots.CheckOutDir(folder / "checkpoints");
  for (const fs::path& path : ListCheckpoints(folder)) {
    roots.CheckOutDir(path / kManifestName);
    try {
      return FoundCheckpoint{path, ReadManifest(path)};
    } catch (const DamagedCheckpoint&) {
      continue;  // The workers will name it, and pass it over too.
    }
  }
  return std::nullopt;
}

void CheckNoExportIsReplaced(const fs::path& folder) {
  const fs::path model = folder / "export";
  std::error_code ignored;
  // A link is not followed, so that nothing is told of what lies outside the roots.
  if (!fs::exists(fs::symlink_status(model, ignored)) || !ListCheckpoints(folder).empty()) return;
  throw Refusal(Reason::kNotResumable,
                fmt::format("{} already holds a job's export, and no checkpoint to resume from, so "
                            "a new model would replace it. Choose another folder, or remove {}.",
                            folder.string(), model.string()),
                "out_dir");
}

v1::JobSpec InputsOfPlan(const v1::JobSpec& spec) {
  v1::JobSpec inputs;
  *inputs.mutable_features() = spec.features();
  *inputs.mutable_model() = spec.model();
  *inputs.mutable_optimizer() = spec.optimizer();
  *inputs.mutable_parallel() = spec.parallel();
  inputs.mutable_parallel()->clear_timeout_seconds();
  inputs.mutable_train()->set_batch_size(spec.train().batch_size());
  return inputs;
}

}  // namespace

uint64_t HashOf(const v1::CreateJobRequest& request) {
  v1::CreateJobRequest essence = request;
  essence.clear_validate_only();
  const std::string bytes = essence.SerializeAsString();
  return XXH3_64bits(bytes.data(), bytes.size());
}

JobSubmitted PrepareSubmission(const v1::CreateJobRequest& request, const fs::path& jobs_dir,
                               const JobRoots& roots) {
  CheckFields(request);
  if (request.out_dir().empty() && jobs_dir.empty()) {
    RefuseField("out_dir", "this coordinator has no state folder, so a job needs its own.");
  }
  const auto spec = std::make_shared<const v1::JobSpec>(CheckedSpec(request, roots));
  stored::Submission submission;
  submission.set_job_id(NewJobId());
  const fs::path out_dir =
      request.out_dir().empty() ? jobs_dir / submission.job_id() : fs::path(request.out_dir());
  roots.CheckOutDir(out_dir);
  submission.set_out_dir(CheckedFolder(out_dir));
  submission.set_name(spec->name());
  submission.set_worker_count(request.worker_count());
  submission.set_min_worker_count(request.min_worker_count());
  submission.set_request_id(request.request_id());
  submission.set_request_hash(HashOf(request));
  *submission.mutable_create_time() = TimestampOf(std::chrono::system_clock::now());
  submission.set_replicas(spec->parallel().replicas());
  submission.set_sync_interval_batches(spec->parallel().sync_interval_batches());
  return {submission, {.spec = spec, .spec_bytes = spec->SpaceUsedLong()}};
}

void CheckNotClaimed(const stored::Submission& submission) {
  if (!IsClaimedByTrain(submission.out_dir())) return;
  throw Refusal(Reason::kOutDirInUse,
                fmt::format("`tessera train` is running in {}. Choose another folder, or wait for "
                            "it to end.",
                            submission.out_dir()),
                "out_dir");
}

void InspectFiles(JobSubmitted& job, const JobRoots& roots) {
  std::optional<FoundCheckpoint> found;
  try {
    found = NewestCheckpoint(job.submission.out_dir(), roots);
    CheckNoExportIsReplaced(job.submission.out_dir());
  } catch (const NewerCheckpointFormat& error) {
    throw Refusal(Reason::kNotResumable, error.what(), "out_dir");
  } catch (const std::system_error& error) {
    RefuseFolder(error);
  }
  RequireInputs(*job.bulk.spec, found.has_value());
  if (!found) return;

  const v1::TrainingRecord& saved = found->manifest.training();
  const std::string obstacle = WhyNotResumable(saved.spec(), *job.bulk.spec, found->path);
  if (!obstacle.empty()) throw Refusal(Reason::kNotResumable, obstacle, "out_dir");
  if (google::protobuf::util::MessageDifferencer::Equals(InputsOfPlan(saved.spec()),
                                                         InputsOfPlan(*job.bulk.spec))) {
    const auto plan = std::make_shared<JobPlan>();
    *plan->stored.mutable_report()->mutable_plan() = saved.plan();
    job.bulk.plan = plan;
  }
}

void MakeJobFolder(const stored::Submission& submission) {
  try {
    MakeFolder(submission.out_dir());
  } catch (const std::runtime_error& error) {
    RefuseFolder(error);
  }
}

}  // namespace tessera
