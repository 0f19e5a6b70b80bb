#include "daemon/rpc/export_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "daemon/rpc/refusal_status.h"
#include "daemon/rpc/transport.h"
#include "proto/export_service.grpc.pb.h"
#include "proto/message_text.h"

namespace tessera {
namespace {

using Clock = std::chrono::steady_clock;
using Response = v1::ExportJobResponse;

// Well under the 4 MiB that a gRPC client accepts by default.
constexpr size_t kChunkBytes = 1 << 20;
constexpr size_t kMaxTextBytes = 4096;

// Cancels a call in which one write takes too long, which is the only way to end that write.
class TimedWriter {
 public:
  TimedWriter(grpc::ServerContext& context, grpc::ServerWriter<Response>& writer,
              std::chrono::milliseconds limit)
      : context_(context),
        writer_(writer),
        limit_(limit),
        watcher_([this](const std::stop_token& stop) { Watch(stop); }) {}

  // False once the call has ended.
  bool Write(const Response& response) {
    SetDeadline(Clock::now() + limit_);
    const bool is_written = writer_.Write(response);
    SetDeadline(std::nullopt);
    return is_written;
  }

 private:
  void SetDeadline(std::optional<Clock::time_point> deadline) {
    const std::lock_guard lock(mutex_);
    deadline_ = deadline;
  }

  // No deadline lies less than `limit_` after the moment when it is set, so none is slept past.
  void Watch(const std::stop_token& stop) {
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      if (deadline_ && *deadline_ <= Clock::now()) return context_.TryCancel();
      stopped.wait_until(lock, stop, deadline_.value_or(Clock::now() + limit_),
                         [] { return false; });
    }
  }

  grpc::ServerContext& context_;
  grpc::ServerWriter<Response>& writer_;
  std::chrono::milliseconds limit_;
  std::mutex mutex_;
  std::optional<Clock::time_point> deadline_;
  std::jthread watcher_;
};

class ChunkedStream final : public ExportStream {
 public:
  ChunkedStream(grpc::ServerContext& context, grpc::ServerWriter<Response>& writer,
                std::chrono::milliseconds stall)
      : context_(context), writer_(context, writer, stall) {}

  void CheckClientIsThere() override {
    if (context_.IsCancelled()) ThrowGone();
  }

  void SayWaitingFor(const std::string& what) override {
    Response response;
    response.set_waiting_for(ToMessageText(what, kMaxTextBytes));
    Write(response);
  }

  void SendHeader(int64_t step, const std::string& source) override {
    Response response;
    response.mutable_header()->set_step(step);
    response.mutable_header()->set_source(ToMessageText(source, kMaxTextBytes));
    Write(response);
  }

  void BeginFile(const std::string& name, int64_t bytes) override {
    chunk().set_file(name);
    chunk().set_file_bytes(bytes);
    chunk().set_offset(0);
  }

  void Append(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      if (chunk().data().size() == kChunkBytes) SendChunk();
      const size_t size = std::min(bytes.size(), kChunkBytes - chunk().data().size());
      chunk().mutable_data()->append(reinterpret_cast<const char*>(bytes.data()), size);
      bytes = bytes.subspan(size);
    }
  }

  void EndFile(uint64_t checksum) override {
    SendChunk();
    (*trailer_.mutable_trailer()->mutable_checksums())[chunk().file()] = checksum;
  }

  void SendTrailer() { Write(trailer_); }

 private:
  [[noreturn]] static void ThrowGone() {
    throw RpcError(RpcCode::kCancelled, "the client has left, or has stopped reading.");
  }

  Response::Chunk& chunk() { return *next_chunk_.mutable_chunk(); }

  void SendChunk() {
    chunk().set_checksum(RunningChecksum::Of(std::as_bytes(std::span(chunk().data()))));
    Write(next_chunk_);
    chunk().set_offset(chunk().offset() + std::ssize(chunk().data()));
    chunk().clear_data();
  }

  void Write(const Response& response) {
    if (!writer_.Write(response)) ThrowGone();
  }

  grpc::ServerContext& context_;
  TimedWriter writer_;
  Response next_chunk_;
  Response trailer_;
};

// It runs on gRPC's synchronous threads, of which it never holds more than its limit.
class ExportService final : public v1::ExportService::Service {
 public:
  ExportService(Exporter exporter, ExportLimits limits)
      : exporter_(std::move(exporter)), limits_(limits) {}

  grpc::Status ExportJob(grpc::ServerContext* context, const v1::ExportJobRequest* request,
                         grpc::ServerWriter<Response>* writer) override {
    if (!TakeSlot()) {
      return ToStatus({RpcCode::kResourceExhausted,
                       fmt::format("{} exports are running, which is the limit. Try again when one "
                                   "has ended.",
                                   limits_.at_once),
                       "LIMIT_REACHED"});
    }
    std::optional<RpcError> failure;
    const grpc::Status status = StatusOf([&] {
      try {
        ChunkedStream stream(*context, *writer, limits_.stall);
        exporter_(*request, stream);
        stream.SendTrailer();
      } catch (const RpcError& error) {
        failure = error;
      }
    });
    --running_;
    return failure ? ToStatus(*failure) : status;
  }

 private:
  bool TakeSlot() {
    int running = running_;
    while (running < limits_.at_once) {
      if (running_.compare_exchange_weak(running, running + 1)) return true;
    }
    return false;
  }

  Exporter exporter_;
  ExportLimits limits_;
  std::atomic<int> running_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeExportStreamService(Exporter exporter, ExportLimits limits) {
  return std::make_unique<ExportService>(std::move(exporter), limits);
}

}  // namespace tessera
