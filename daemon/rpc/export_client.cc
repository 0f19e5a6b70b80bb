#include "daemon/rpc/export_client.h"

#include <fmt/format.h>

#include <atomic>
#include <map>
#include <stdexcept>
#include <utility>

#include "daemon/rpc/transport.h"
#include "proto/export_service.grpc.pb.h"

namespace tessera {
namespace {

using Response = v1::ExportJobResponse;

v1::ExportSpec::TableDtype TableDtypeNamed(const std::string& name) {
  static const std::map<std::string, v1::ExportSpec::TableDtype> kTypes = {
      {"", v1::ExportSpec::TABLE_DTYPE_UNSPECIFIED},
      {"as_trained", v1::ExportSpec::AS_TRAINED},
      {"fp32", v1::ExportSpec::FP32},
      {"fp16", v1::ExportSpec::FP16},
      {"int8", v1::ExportSpec::INT8},
      {"int4", v1::ExportSpec::INT4}};
  if (const auto type = kTypes.find(name); type != kTypes.end()) return type->second;
  throw std::invalid_argument(fmt::format(
      "the tables' type is {:?}, but must be as_trained, fp32, fp16, int8 or int4.", name));
}

[[noreturn]] void RefuseStream(const std::string& fault) {
  throw RpcError(RpcCode::kDataLoss, "the export did not arrive as it must: " + fault +
                                         ". Nothing was kept; try again.");
}

// Checks a stream's messages, and hands the files to a sink.
class StreamChecker {
 public:
  explicit StreamChecker(ExportSink& sink) : sink_(sink) {}

  void Take(const Response& response) {
    if (is_complete_) RefuseStream("it goes on after its end");
    progress_.waiting_for = response.waiting_for();
    if (response.has_header()) {
      progress_.step = response.header().step();
      progress_.source = response.header().source();
    }
    if (response.has_chunk()) TakeChunk(response.chunk());
    if (response.has_trailer()) TakeTrailer(response.trailer());
  }

  const ExportProgress& progress() const { return progress_; }
  bool is_complete() const { return is_complete_; }

 private:
  void BeginFile(const Response::Chunk& chunk) {
    if (!IsExportFileName(chunk.file()) || checksums_.contains(chunk.file())) {
      RefuseStream(fmt::format("the file {:?} has no plain name, or comes twice", chunk.file()));
    }
    file_ = chunk.file();
    file_bytes_ = chunk.file_bytes();
    offset_ = 0;
    checksum_.Reset();
    if (file_bytes_ < 0 ||
        __builtin_add_overflow(progress_.known_bytes, file_bytes_, &progress_.known_bytes)) {
      RefuseStream(file_ + " has no possible size");
    }
    sink_.BeginFile(file_, file_bytes_);
  }

  void TakeChunk(const Response::Chunk& chunk) {
    if (file_.empty()) BeginFile(chunk);
    const auto data = std::as_bytes(std::span(chunk.data()));
    if (chunk.file() != file_ || chunk.offset() != offset_ ||
        std::ssize(data) > file_bytes_ - offset_) {
      RefuseStream(fmt::format("the chunk at byte {} of {} is out of place", offset_, file_));
    }
    if (RunningChecksum::Of(data) != chunk.checksum()) {
      RefuseStream(fmt::format("the chunk at byte {} of {} fails its checksum", offset_, file_));
    }
    sink_.Append(data);
    checksum_.Add(data);
    offset_ += std::ssize(data);
    progress_.bytes += std::ssize(data);
    if (offset_ < file_bytes_) return;
    checksums_[file_] = checksum_.value();
    sink_.EndFile(checksum_.value());
    file_.clear();
  }

  void TakeTrailer(const Response::Trailer& trailer) {
    if (!file_.empty()) RefuseStream(file_ + " is cut short");
    const std::map<std::string, uint64_t> told(trailer.checksums().begin(),
                                               trailer.checksums().end());
    if (told != checksums_) RefuseStream("the files do not match their checksums");
    is_complete_ = true;
  }

  ExportSink& sink_;
  ExportProgress progress_;
  std::map<std::string, uint64_t> checksums_;  // Of the files that are whole.
  bool is_complete_ = false;
  // The file that is arriving, if any.
  std::string file_;
  int64_t file_bytes_ = 0;
  int64_t offset_ = 0;
  RunningChecksum checksum_;
};

}  // namespace

struct ExportDownload::Call {
  // gRPC gives the status only after the last message has been read.
  grpc::Status Finish() {
    Response unread;
    while (reader->Read(&unread)) {
    }
    return std::exchange(reader, nullptr)->Finish();
  }

  HostPort coordinator;
  v1::ExportJobRequest request;
  std::unique_ptr<v1::ExportService::Stub> stub;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReader<Response>> reader;
  std::atomic<bool> is_interrupted = false;
};

ExportDownload::ExportDownload(const std::string& address, const std::string& job_id,
                               const std::string& table_dtype)
    : call_(std::make_unique<Call>()) {
  call_->request.set_id(job_id);
  call_->request.set_table_dtype(TableDtypeNamed(table_dtype));
  call_->coordinator = ParseHostPort(address);
  call_->stub = v1::ExportService::NewStub(OpenChannel(call_->coordinator));
}

ExportDownload::~ExportDownload() {
  if (!call_->reader) return;
  call_->context.TryCancel();
  call_->Finish();
}

ExportProgress ExportDownload::Receive(
    ExportSink& sink, const std::function<void(const ExportProgress&)>& on_progress) {
  call_->reader = call_->stub->ExportJob(&call_->context, call_->request);
  StreamChecker checker(sink);
  for (Response response; call_->reader->Read(&response);) {
    checker.Take(response);
    on_progress(checker.progress());
  }
  const grpc::Status status = call_->Finish();
  if (call_->is_interrupted) throw std::runtime_error("interrupted. Nothing was kept.");
  if (status.error_code() == grpc::StatusCode::CANCELLED) {
    throw RpcError(RpcCode::kCancelled,
                   "the coordinator ended the export, because it is shutting down or this client "
                   "was too slow to read.",
                   "EXPORT_CUT_OFF");
  }
  if (!status.ok()) throw ToError(status, call_->coordinator);
  if (!checker.is_complete()) RefuseStream("it ends early");
  return checker.progress();
}

void ExportDownload::Interrupt() {
  call_->is_interrupted = true;
  call_->context.TryCancel();
}

}  // namespace tessera
