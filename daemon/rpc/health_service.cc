#include "daemon/rpc/health_service.h"

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string>
#include <utility>

#include "daemon/rpc/health.pb.h"
#include "daemon/rpc/latest_writer.h"

namespace tessera {
namespace {

using Request = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;
using Reactor = grpc::ServerBidiReactor<Request, Response>;

constexpr size_t kMaxWatches = 256;

}  // namespace

// Lives until gRPC calls OnDone.
class HealthService::Call final : public LatestWriter<Reactor, Response> {
 public:
  Call(HealthService& service, bool is_watch) : service_(service) {
    const std::lock_guard lock(service_.mutex_);
    if (!is_watch || !service_.is_serving_) {
      TellAndClose();
    } else if (service_.watches_.size() < kMaxWatches) {
      service_.watches_.insert(this);
      Tell();
    } else {
      Close({grpc::StatusCode::RESOURCE_EXHAUSTED,
             std::to_string(kMaxWatches) + " callers watch the health already. Call Check."});
    }
  }

  // Needs the service's lock.
  void TellAndClose() {
    Tell();
    Close(grpc::Status::OK);
  }

  void OnDone() override {
    {
      const std::lock_guard lock(service_.mutex_);
      service_.watches_.erase(this);
    }
    delete this;
  }

 private:
  void Tell() {
    auto response = std::make_shared<Response>();
    response->set_status(service_.is_serving_ ? Response::SERVING : Response::NOT_SERVING);
    WriteLatest(std::move(response));
  }

  HealthService& service_;
};

// On the wire a unary call is a stream of one message, and a stream's reading is up to its handler.
HealthService::HealthService() {
  const auto add = [this](int index, const char* name, bool is_watch) {
    using grpc::internal::RpcMethod;
    AddMethod(new grpc::internal::RpcServiceMethod(name, RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodCallback(index, new grpc::internal::CallbackBidiHandler<Request, Response>(
                                  [this, is_watch](grpc::CallbackServerContext* /*context*/) {
                                    return new Call(*this, is_watch);
                                  }));
  };
  add(0, "/grpc.health.v1.Health/Check", false);
  add(1, "/grpc.health.v1.Health/Watch", true);
}

void HealthService::StopServing() {
  const std::lock_guard lock(mutex_);
  is_serving_ = false;
  for (Call* watch : watches_)
    watch->TellAndClose();
}

}  // namespace tessera
