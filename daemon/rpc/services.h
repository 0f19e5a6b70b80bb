#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "daemon/coordinator/coordinator.h"

namespace tessera {

// `coordinator` must outlive the server that they are registered with. Streams hold no thread, so
// any number of watchers and workers leaves the other calls alone.
std::unique_ptr<grpc::Service> MakeJobService(Coordinator& coordinator);
std::unique_ptr<grpc::Service> MakeWorkerService(Coordinator& coordinator);

}  // namespace tessera
