#include "daemon/rpc/worker_call.h"

#include <stdexcept>

#include "daemon/rpc/transport.h"
#include "proto/worker_service.grpc.pb.h"

namespace tessera {
namespace {

std::shared_ptr<grpc::Channel> OpenWorkerChannel(const HostPort& coordinator) {
  try {
    return OpenChannel(coordinator, WorkerCredentials());
  } catch (const std::invalid_argument& error) {
    throw RpcError(RpcCode::kUnauthenticated, error.what());
  }
}

}  // namespace

struct WorkerCall::Stream {
  explicit Stream(const HostPort& address)
      : coordinator(address),
        call(v1::WorkerService::NewStub(OpenWorkerChannel(address))->Attend(&context)) {}

  HostPort coordinator;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::WorkerStatus, v1::WorkerOrders>> call;
};

WorkerCall::WorkerCall(const HostPort& coordinator)
    : stream_(std::make_unique<Stream>(coordinator)) {}

WorkerCall::~WorkerCall() = default;

void WorkerCall::Write(const v1::WorkerStatus& status) {
  stream_->call->Write(status);
}

std::optional<v1::WorkerOrders> WorkerCall::Read() {
  v1::WorkerOrders orders;
  if (stream_->call->Read(&orders)) return orders;
  return std::nullopt;
}

void WorkerCall::Cancel() {
  stream_->context.TryCancel();
}

RpcError WorkerCall::Finish() {
  const grpc::Status status = stream_->call->Finish();
  if (status.ok()) return {RpcCode::kUnavailable, "the coordinator ended the call."};
  return ToError(status, stream_->coordinator);
}

}  // namespace tessera
