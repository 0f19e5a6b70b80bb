#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "daemon/coordinator/coordinator.h"

namespace tessera {

// `coordinator` must outlive the server that it is registered with. Only a few exports run at a
// time, each on one thread, so they leave the other calls alone.
std::unique_ptr<grpc::Service> MakeExportService(Coordinator& coordinator);

}  // namespace tessera
