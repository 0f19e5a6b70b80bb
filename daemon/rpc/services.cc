#include "daemon/rpc/services.h"

#include <spdlog/spdlog.h>

#include <optional>
#include <string>
#include <utility>

#include "daemon/coordinator/refusal.h"
#include "daemon/rpc/latest_writer.h"
#include "daemon/rpc/transport.h"
#include "proto/job_service.grpc.pb.h"
#include "proto/job_state.h"
#include "proto/worker_service.grpc.pb.h"

namespace tessera {
namespace {

std::pair<RpcCode, const char*> CodeAndNameOf(Refusal::Reason reason) {
  using enum Refusal::Reason;
  switch (reason) {
    case kInvalidRequest:
      return {RpcCode::kInvalidArgument, "INVALID_REQUEST"};
    case kInvalidSpec:
      return {RpcCode::kInvalidArgument, "INVALID_SPEC"};
    case kMissingInput:
      return {RpcCode::kFailedPrecondition, "MISSING_INPUT"};
    case kOutDirUnusable:
      return {RpcCode::kFailedPrecondition, "OUT_DIR_UNUSABLE"};
    case kOutDirInUse:
      return {RpcCode::kAlreadyExists, "OUT_DIR_IN_USE"};
    case kRequestIdReused:
      return {RpcCode::kAlreadyExists, "REQUEST_ID_REUSED"};
    case kJobNotFound:
      return {RpcCode::kNotFound, "JOB_NOT_FOUND"};
    case kJobEnded:
      return {RpcCode::kFailedPrecondition, "JOB_ENDED"};
    case kVersionMismatch:
      return {RpcCode::kFailedPrecondition, "VERSION_MISMATCH"};
    case kRankTaken:
      return {RpcCode::kAlreadyExists, "RANK_TAKEN"};
    case kShuttingDown:
      return {RpcCode::kUnavailable, "SHUTTING_DOWN"};
  }
  return {RpcCode::kInternal, "INTERNAL"};
}

// The edge at which exceptions become statuses.
template <typename Work>
grpc::Status StatusOf(Work work) {
  try {
    work();
    return grpc::Status::OK;
  } catch (const Refusal& refusal) {
    const auto [code, name] = CodeAndNameOf(refusal.reason());
    return ToStatus({code, refusal.what(), name, refusal.field()});
  } catch (const std::exception& error) {
    spdlog::error("a call failed: {}", error.what());
    return ToStatus({RpcCode::kInternal, error.what(), "INTERNAL"});
  }
}

// Like all reactors, it lives until gRPC calls OnDone.
class WatchCall final : public LatestWriter<grpc::ServerWriteReactor<v1::Job>, v1::Job>,
                        public JobWatcher {
 public:
  WatchCall(Coordinator& coordinator, std::string job_id)
      : coordinator_(coordinator), job_id_(std::move(job_id)) {
    const grpc::Status status = StatusOf([&] { coordinator_.Watch(job_id_, *this); });
    if (!status.ok()) Close(status);
  }

  void Show(std::shared_ptr<const v1::Job> job) override {
    const bool is_last = HasEnded(*job);
    WriteLatest(std::move(job));
    if (is_last) Close(grpc::Status::OK);
  }

  void OnDone() override {
    coordinator_.Unwatch(job_id_, *this);
    delete this;
  }

 private:
  Coordinator& coordinator_;
  std::string job_id_;
};

using AttendReactor = grpc::ServerBidiReactor<v1::WorkerStatus, v1::WorkerOrders>;

class AttendCall final : public LatestWriter<AttendReactor, v1::WorkerOrders>, public WorkerLink {
 public:
  explicit AttendCall(Coordinator& coordinator) : coordinator_(coordinator) { StartRead(&status_); }

  void Send(v1::WorkerOrders orders) override {
    WriteLatest(std::make_shared<const v1::WorkerOrders>(std::move(orders)));
  }

  void Dismiss(const std::string& reason) override {
    Close(ToStatus({RpcCode::kUnavailable, reason, "WORKER_DISMISSED"}));
  }

  void OnReadDone(bool ok) override {
    if (!ok) {
      if (worker_) coordinator_.Disconnect(*worker_);
      Close(grpc::Status::OK);
      return;
    }
    const grpc::Status status = StatusOf([&] {
      if (worker_) {
        coordinator_.Report(*worker_, status_);
      } else {
        worker_ = coordinator_.Join(status_.identity(), *this);
      }
    });
    if (!status.ok()) Close(status);
    ReadUnlessClosed(&status_);
  }

  void OnDone() override {
    if (worker_) coordinator_.Disconnect(*worker_);
    delete this;
  }

 private:
  Coordinator& coordinator_;
  v1::WorkerStatus status_;
  std::optional<WorkerId> worker_;
};

// The unary calls run on gRPC's synchronous threads, since two of them wait for files.
class JobService final
    : public v1::JobService::WithCallbackMethod_WatchJob<v1::JobService::Service> {
 public:
  explicit JobService(Coordinator& coordinator) : coordinator_(coordinator) {}

  grpc::Status CreateJob(grpc::ServerContext* /*context*/, const v1::CreateJobRequest* request,
                         v1::Job* job) override {
    return StatusOf([&] { *job = coordinator_.CreateJob(*request); });
  }

  grpc::Status GetJob(grpc::ServerContext* /*context*/, const v1::GetJobRequest* request,
                      v1::Job* job) override {
    return StatusOf([&] { *job = coordinator_.GetJob(request->id()); });
  }

  grpc::Status ListJobs(grpc::ServerContext* /*context*/, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* page) override {
    return StatusOf([&] { *page = coordinator_.ListJobs(*request); });
  }

  grpc::Status CancelJob(grpc::ServerContext* /*context*/, const v1::CancelJobRequest* request,
                         v1::Job* job) override {
    return StatusOf([&] { *job = coordinator_.CancelJob(request->id()); });
  }

  grpc::Status SetSyncInterval(grpc::ServerContext* /*context*/,
                               const v1::SetSyncIntervalRequest* request, v1::Job* job) override {
    return StatusOf([&] { *job = coordinator_.SetSyncInterval(*request); });
  }

  grpc::ServerWriteReactor<v1::Job>* WatchJob(grpc::CallbackServerContext* /*context*/,
                                              const v1::WatchJobRequest* request) override {
    return new WatchCall(coordinator_, request->id());
  }

  grpc::Status ListWorkers(grpc::ServerContext* /*context*/, const v1::ListWorkersRequest* request,
                           v1::ListWorkersResponse* page) override {
    return StatusOf([&] { *page = coordinator_.ListWorkers(*request); });
  }

 private:
  Coordinator& coordinator_;
};

class WorkerService final : public v1::WorkerService::CallbackService {
 public:
  explicit WorkerService(Coordinator& coordinator) : coordinator_(coordinator) {}

  AttendReactor* Attend(grpc::CallbackServerContext* /*context*/) override {
    return new AttendCall(coordinator_);
  }

 private:
  Coordinator& coordinator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeJobService(Coordinator& coordinator) {
  return std::make_unique<JobService>(coordinator);
}

std::unique_ptr<grpc::Service> MakeWorkerService(Coordinator& coordinator) {
  return std::make_unique<WorkerService>(coordinator);
}

}  // namespace tessera
