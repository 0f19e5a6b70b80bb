// What both ends of a call must agree on. Private to this package, since it includes gRPC.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>

#include "daemon/rpc/address.h"
#include "daemon/rpc/credentials.h"
#include "daemon/rpc/rpc_error.h"

namespace tessera {

// Room for the plan of thousands of tables over hundreds of workers.
inline constexpr int kMaxMessageBytes = 256 << 20;
// What a coordinator takes: a job, or a worker's status.
inline constexpr int kMaxRequestBytes = 16 << 20;

// Each end pings the other during a call, and drops a connection on which no answer comes.
inline constexpr int kKeepaliveIntervalMs = 10'000;
inline constexpr int kKeepaliveTimeoutMs = 20'000;

// A channel with a connection of its own, and never through an HTTP proxy. Every call on it carries
// the token. Throws std::invalid_argument if that would not be safe.
std::shared_ptr<grpc::Channel> OpenChannel(const HostPort& coordinator,
                                           const Credentials& credentials = ClientCredentials());

// The reason and the field travel as a google.rpc.ErrorInfo.
grpc::Status ToStatus(const RpcError& error);

// `status` is not OK, and came from a call to `coordinator`.
RpcError ToError(const grpc::Status& status, const HostPort& coordinator);

}  // namespace tessera
