// The edge at which the coordinator's exceptions become statuses.
#pragma once

#include <grpcpp/support/status.h>

#include <functional>

namespace tessera {

// OK if `work` returns. A Refusal keeps its reason, and any other exception is logged as INTERNAL.
grpc::Status StatusOf(const std::function<void()>& work);

}  // namespace tessera
