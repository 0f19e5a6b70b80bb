#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "daemon/rpc/security.h"

namespace tessera {

// A port's TLS, and the one place where calls are let in or refused, by RoleForMethod. It judges a
// call by its headers, so a refused request is never read.
std::shared_ptr<grpc::ServerCredentials> MakeGate(const Security& security);

}  // namespace tessera
