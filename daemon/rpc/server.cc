#include "daemon/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <mutex>
#include <stdexcept>

#include "daemon/coordinator/coordinator.h"
#include "daemon/rpc/services.h"
#include "daemon/rpc/transport.h"

namespace tessera {
namespace {

// For watchers to read their last message.
constexpr auto kShutdownGrace = std::chrono::seconds(2);

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Without this, clients that ping more often than every five minutes are disconnected.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveIntervalMs / 2);
}

}  // namespace

struct Server::Parts {
  explicit Parts(const ServerOptions& options)
      : coordinator(options.state_dir, options.deadlines),
        job_service(MakeJobService(coordinator)),
        worker_service(MakeWorkerService(coordinator)) {}

  Coordinator coordinator;
  std::unique_ptr<grpc::Service> job_service;
  std::unique_ptr<grpc::Service> worker_service;
  std::unique_ptr<grpc::Server> server;
  std::string address;
  std::once_flag shut_down;
};

Server::Server(const ServerOptions& options) {
  HostPort address = ParseHostPort(options.listen);
  const std::string requested = ToString(address);
  parts_ = std::make_unique<Parts>(options);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder);
  builder.AddListeningPort(requested, grpc::InsecureServerCredentials(), &address.port);
  builder.RegisterService(parts_->job_service.get());
  builder.RegisterService(parts_->worker_service.get());
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) {
    throw std::runtime_error("cannot listen at " + requested +
                             ": the port is in use, or the address is not this machine's. Stop "
                             "what listens there, or choose another address with --listen.");
  }
  parts_->address = ToString(address);
  for (const char* service : {"tessera.v1.JobService", "tessera.v1.WorkerService"}) {
    parts_->server->GetHealthCheckService()->SetServingStatus(service, true);
  }
  if (!IsLoopback(address.host)) {
    spdlog::warn("{} is not a loopback address: whoever reaches it can run jobs as this user",
                 parts_->address);
  }
}

Server::~Server() {
  Shutdown();
}

const std::string& Server::address() const {
  return parts_->address;
}

void Server::Shutdown() {
  std::call_once(parts_->shut_down, [&] {
    parts_->server->GetHealthCheckService()->Shutdown();
    parts_->coordinator.Shutdown();
    parts_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  });
}

}  // namespace tessera
