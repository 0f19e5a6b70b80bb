#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "serializer/export_files.h"

namespace tessera {

struct ExportProgress {
  std::string waiting_for;  // Empty once the files have begun.
  int64_t step = 0;
  std::string source;
  int64_t bytes = 0;        // So far.
  int64_t known_bytes = 0;  // Of the files that have begun.
};

// One call of a coordinator's ExportService. Destroying it ends the call.
class ExportDownload {
 public:
  // `table_dtype` is spelled as in a job file, or empty for the job's own. Throws
  // std::invalid_argument if it is unknown, or if `address` is not HOST:PORT.
  ExportDownload(const std::string& address, const std::string& job_id,
                 const std::string& table_dtype);
  ~ExportDownload();

  // Makes the call, once. What the sink took is whole and checked only if this returns. Throws
  // RpcError, with kDataLoss if the stream is not as it must be, and what the sink throws.
  ExportProgress Receive(ExportSink& sink,
                         const std::function<void(const ExportProgress&)>& on_progress);

  // Makes Receive throw std::runtime_error. Safe from any thread, but not from a signal handler.
  void Interrupt();

 private:
  struct Call;

  std::unique_ptr<Call> call_;
};

}  // namespace tessera
