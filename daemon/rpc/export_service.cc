#include "daemon/rpc/export_service.h"

#include <fmt/format.h>

#include <chrono>
#include <filesystem>
#include <system_error>

#include "daemon/coordinator/refusal.h"
#include "daemon/rpc/export_stream.h"
#include "daemon/rpc/rpc_error.h"
#include "proto/checkpoint.pb.h"
#include "proto/export.pb.h"
#include "proto/export_service.pb.h"
#include "serializer/allowed_roots.h"
#include "serializer/export_sources.h"
#include "serializer/job_folder.h"
#include "serializer/manifest.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr auto kLongestCheckpointWait = std::chrono::hours(1);
// How soon it is noticed that a waiting client has left.
constexpr auto kWaitSlice = std::chrono::milliseconds(250);

// Returns once the job has checkpointed or has ended.
void AwaitCheckpoint(Coordinator& coordinator, const std::string& job_id, ExportStream& stream) {
  v1::CheckpointJobRequest request;
  request.set_id(job_id);
  v1::Operation operation;
  try {
    operation = coordinator.CheckpointJob(request);
  } catch (const Refusal& refusal) {
    if (refusal.reason() == Refusal::Reason::kJobEnded) return;
    throw;
  }
  const auto deadline = std::chrono::steady_clock::now() + kLongestCheckpointWait;
  std::string said;
  while (!operation.done()) {
    if (said != operation.metadata().waiting_for()) {
      said = operation.metadata().waiting_for();
      stream.SayWaitingFor(said);
    }
    stream.CheckClientIsThere();
    if (std::chrono::steady_clock::now() > deadline) {
      throw RpcError(RpcCode::kAborted,
                     "the job has not checkpointed within an hour. It waits for: " + said,
                     "NO_CHECKPOINT");
    }
    operation = coordinator.WaitOperation(operation.name(), kWaitSlice);
  }
  const bool has_ended = static_cast<RpcCode>(operation.error().code()) == RpcCode::kAborted;
  if (!operation.has_error() || has_ended) return;
  throw RpcError(RpcCode::kAborted,
                 "the job could not checkpoint for the export: " + operation.error().message(),
                 "NO_CHECKPOINT");
}

bool WasWrittenAfterTheEnd(const fs::path& checkpoint, const v1::Job& job) {
  if (!job.has_end_time()) return false;
  const auto written =
      std::chrono::file_clock::to_sys(fs::last_write_time(checkpoint / kManifestName));
  return written.time_since_epoch() > std::chrono::seconds(job.end_time().seconds()) +
                                          std::chrono::nanoseconds(job.end_time().nanos());
}

// A later job may have the folder by now. An earlier job's checkpoint is this one's too if this one
// resumed from it.
bool BelongsTo(const CheckpointReader& checkpoint, const v1::Job& job) {
  const v1::CheckpointManifest& manifest = checkpoint.manifest();
  if (manifest.training().job_id() == job.id()) return true;
  return manifest.step() > 0 && manifest.step() == job.origin().resumed_step() &&
         !WasWrittenAfterTheEnd(checkpoint.path(), job);
}

std::unique_ptr<CheckpointReader> NewestCheckpointOf(const v1::Job& job) {
  for (const fs::path& path : ListCheckpoints(job.out_dir())) {
    try {
      auto checkpoint = std::make_unique<CheckpointReader>(path);
      if (BelongsTo(*checkpoint, job)) return checkpoint;
    } catch (const DamagedCheckpoint&) {
      if (fs::exists(path)) throw;
      // Retention took it after the listing, so there is a newer one.
      return NewestCheckpointOf(job);
    }
  }
  return nullptr;
}

std::unique_ptr<ExportReader> OwnExportOf(const v1::Job& job) {
  const fs::path folder = fs::path(job.out_dir()) / "export";
  if (!fs::exists(folder)) return nullptr;
  CheckNotRedirected(folder);
  auto exported = std::make_unique<ExportReader>(folder);
  return exported->manifest().job_id() == job.id() ? std::move(exported) : nullptr;
}

[[noreturn]] void RefuseForWantOfModel(const v1::Job& job, int64_t step) {
  const std::string cause =
      step == 0 ? "it has written no checkpoint and no export"
                : fmt::format(
                      "{} no longer holds its model of step {}. A later job has taken the "
                      "folder over, or the files were removed or never asked for",
                      job.out_dir(), step);
  throw RpcError(RpcCode::kFailedPrecondition,
                 fmt::format("job {} has nothing to export: {}.", job.id(), cause), "NO_MODEL");
}

void SendModel(v1::Job job, v1::ExportSpec::TableDtype table_dtype, ExportStream& stream) {
  if (job.generation() == 0) RefuseForWantOfModel(job, 0);
  CheckNotRedirected(job.out_dir());
  if (table_dtype != v1::ExportSpec::TABLE_DTYPE_UNSPECIFIED) {
    job.mutable_spec()->mutable_export_()->set_table_dtype(table_dtype);
  }
  // Anything older would pass for a model that it is not.
  const bool has_succeeded = job.state() == v1::Job::SUCCEEDED;
  const int64_t least_step = has_succeeded ? job.step() : job.checkpoints().latest().step();
  if (const auto checkpoint = NewestCheckpointOf(job);
      checkpoint && checkpoint->manifest().step() >= least_step) {
    stream.SendHeader(checkpoint->manifest().step(), checkpoint->path());
    return ExportCheckpoint(*checkpoint, job.spec(), job.id(), stream);
  }
  const auto exported = OwnExportOf(job);
  if (!exported) RefuseForWantOfModel(job, least_step);
  stream.SayWaitingFor("the check of the job's export");
  exported->Verify([&stream] { stream.CheckClientIsThere(); });
  stream.SendHeader(exported->manifest().step(), exported->folder());
  ExportAgain(*exported, job.spec(), stream);
}

// Gives the serializer's exceptions their status codes.
[[noreturn]] void RethrowAsRpcError() {
  try {
    throw;
  } catch (const RpcError&) {
    throw;
  } catch (const DamagedCheckpoint& damage) {
    throw RpcError(RpcCode::kDataLoss, damage.what(), "DAMAGED");
  } catch (const DamagedExport& damage) {
    throw RpcError(RpcCode::kDataLoss, damage.what(), "DAMAGED");
  } catch (const OutsideRootsError& error) {
    throw RpcError(RpcCode::kPermissionDenied, error.what(), "PATH_NOT_ALLOWED");
  } catch (const std::system_error& error) {
    throw RpcError(RpcCode::kInternal, error.what(), "FOLDER_UNREADABLE");
  } catch (const std::runtime_error& error) {
    throw RpcError(RpcCode::kFailedPrecondition, error.what(), "NOT_EXPORTABLE");
  }
}

void Export(Coordinator& coordinator, const v1::ExportJobRequest& request, ExportStream& stream) {
  if (!v1::ExportSpec::TableDtype_IsValid(request.table_dtype())) {
    throw Refusal(Refusal::Reason::kInvalidRequest,
                  "table_dtype is none of AS_TRAINED, FP32, FP16, INT8 and INT4.", "table_dtype");
  }
  v1::Job job = coordinator.GetJob(request.id());
  if (job.state() == v1::Job::RUNNING) {
    AwaitCheckpoint(coordinator, job.id(), stream);
    job = coordinator.GetJob(request.id());
  }
  try {
    SendModel(std::move(job), request.table_dtype(), stream);
  } catch (const std::runtime_error&) {
    RethrowAsRpcError();
  }
}

}  // namespace

std::unique_ptr<grpc::Service> MakeExportService(Coordinator& coordinator) {
  return MakeExportStreamService(
      [&coordinator](const v1::ExportJobRequest& request, ExportStream& stream) {
        Export(coordinator, request, stream);
      });
}

}  // namespace tessera
