// The server's side of ExportService, apart from where the model comes from.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "serializer/export_files.h"

namespace tessera {

namespace v1 {
class ExportJobRequest;
}  // namespace v1

// One client's stream. Calls block while it is slow to read, and throw RpcError once it is gone.
class ExportStream : public ExportSink {
 public:
  virtual void CheckClientIsThere() = 0;
  virtual void SayWaitingFor(const std::string& what) = 0;
  // Comes before the first file.
  virtual void SendHeader(int64_t step, const std::string& source) = 0;
};

struct ExportLimits {
  // Each takes a thread and some MiB. More are refused.
  int at_once = 4;
  // For a client to make room for one message.
  std::chrono::milliseconds stall = std::chrono::minutes(1);
};

// Sends all files, or throws. An RpcError or a Refusal becomes the call's status.
using Exporter = std::function<void(const v1::ExportJobRequest& request, ExportStream& stream)>;

std::unique_ptr<grpc::Service> MakeExportStreamService(Exporter exporter, ExportLimits limits = {});

}  // namespace tessera
