// Both ends of ExportService, over loopback sockets.
#include "daemon/rpc/export_stream.h"

#include <grpcpp/grpcpp.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <atomic>
#include <map>
#include <semaphore>
#include <vector>

#include "daemon/rpc/export_client.h"
#include "daemon/rpc/rpc_error.h"
#include "proto/export_service.grpc.pb.h"

namespace tessera {
namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using Files = std::map<std::string, std::string>;
using Response = v1::ExportJobResponse;

constexpr auto kPatience = 120s;

class LoopbackServer {
 public:
  explicit LoopbackServer(std::unique_ptr<grpc::Service> service) : service_(std::move(service)) {
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
    server_ = builder.RegisterService(service_.get()).BuildAndStart();
    address = "127.0.0.1:" + std::to_string(port);
  }

  std::string address;

 private:
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

// A client with gRPC's default limits, which reads only when told to.
class PlainCall {
 public:
  explicit PlainCall(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_ = v1::ExportService::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
    reader_ = stub_->ExportJob(&context_, {});
  }

  void Cancel() { context_.TryCancel(); }

  grpc::StatusCode ReadAll() {
    for (Response response; reader_->Read(&response);) {
      messages.push_back(response);
    }
    return reader_->Finish().error_code();
  }

  std::vector<Response> messages;

 private:
  std::unique_ptr<v1::ExportService::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<Response>> reader_;
};

class MemorySink final : public ExportSink {
 public:
  void BeginFile(const std::string& name, int64_t /*bytes*/) override { file_ = &files[name]; }
  void Append(std::span<const std::byte> bytes) override {
    file_->append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  void EndFile(uint64_t /*checksum*/) override {}

  Files files;

 private:
  std::string* file_ = nullptr;
};

class Replayer final : public v1::ExportService::Service {
 public:
  explicit Replayer(std::vector<Response> messages) : messages_(std::move(messages)) {}

  grpc::Status ExportJob(grpc::ServerContext* /*context*/, const v1::ExportJobRequest* /*request*/,
                         grpc::ServerWriter<Response>* writer) override {
    for (const Response& message : messages_) {
      writer->Write(message);
    }
    return grpc::Status::OK;
  }

 private:
  std::vector<Response> messages_;
};

Files Download(const std::string& address) {
  MemorySink sink;
  ExportDownload(address, "j1", "").Receive(sink, [](const ExportProgress&) {});
  return sink.files;
}

Exporter Sending(const Files& files) {
  return [files](const v1::ExportJobRequest& /*request*/, ExportStream& stream) {
    stream.SendHeader(7, "here");
    for (const auto& [name, contents] : files) {
      const auto bytes = std::as_bytes(std::span(contents));
      stream.BeginFile(name, std::ssize(bytes));
      stream.Append(bytes.first(bytes.size() / 3));
      stream.Append(bytes.subspan(bytes.size() / 3));
      stream.EndFile(RunningChecksum::Of(bytes));
    }
  };
}

std::string Counting(size_t size) {
  std::string text;
  while (text.size() < size) {
    text += std::to_string(text.size()) + std::string(1000, ' ');
  }
  return text.substr(0, size);
}

// Sends without end, and tells when each call begins and ends.
struct EndlessExporter {
  void operator()(const v1::ExportJobRequest& /*request*/, ExportStream& stream) {
    const std::vector<std::byte> block(1 << 20);
    begun.release();
    try {
      stream.BeginFile("endless", INT64_MAX);
      for (;; ++blocks) {
        stream.Append(block);
      }
    } catch (const RpcError&) {
      ended.release();
      throw;
    }
  }

  std::counting_semaphore<> begun{0};
  std::counting_semaphore<> ended{0};
  std::atomic<int> blocks = 0;
};

TEST_CASE("files of any size reach both clients") {
  const Files files = {{"empty", ""}, {"even", Counting(2 << 20)}, {"large", Counting(16'000'001)}};
  const LoopbackServer server(MakeExportStreamService(Sending(files)));
  CHECK((Download(server.address) == files));
  PlainCall plain(server.address);
  CHECK(plain.ReadAll() == grpc::StatusCode::OK);
  CHECK(plain.messages.back().trailer().checksums().size() == files.size());
}

TEST_CASE("a stream that is changed on its way is refused") {
  const Files files = {{"a", Counting(2'500'000)}, {"b", "small"}};
  const LoopbackServer honest(MakeExportStreamService(Sending(files)));
  PlainCall recording(honest.address);
  REQUIRE(recording.ReadAll() == grpc::StatusCode::OK);
  REQUIRE(recording.messages.size() == 6);
  using Messages = std::vector<Response>;
  const auto check = [&](const char* fault, const auto& change) {
    Messages messages = recording.messages;
    change(messages);
    const LoopbackServer server(std::make_unique<Replayer>(messages));
    CHECK_THROWS_WITH(Download(server.address), ContainsSubstring(fault));
  };
  check("fails its checksum", [](Messages& m) { ++m[2].mutable_chunk()->mutable_data()->at(9); });
  check("out of place", [](Messages& m) { m.erase(m.begin() + 2); });
  check("out of place", [](Messages& m) { m[4].mutable_chunk()->set_file_bytes(2); });
  check("a is cut short", [](Messages& m) { m.erase(m.begin() + 3, m.begin() + 5); });
  check("do not match", [](Messages& m) { m.erase(m.begin() + 4); });
  check("do not match",
        [](Messages& m) { ++m[5].mutable_trailer()->mutable_checksums()->at("a"); });
  check("ends early", [](Messages& m) { m.pop_back(); });
  check("comes twice", [](Messages& m) { m[4].mutable_chunk()->set_file("a"); });
  for (const char* name : {"../b", "/b", "..", "", "b/c"}) {
    check("no plain name", [name](Messages& m) { m[4].mutable_chunk()->set_file(name); });
  }
}

TEST_CASE("a client that stops reading is cut off, having been sent little") {
  EndlessExporter exporter;
  const LoopbackServer server(MakeExportStreamService(std::ref(exporter), {.stall = 300ms}));
  PlainCall stalled(server.address);
  CHECK(exporter.ended.try_acquire_for(kPatience));
  CHECK(exporter.blocks < 64);
  stalled.Cancel();
  CHECK(stalled.ReadAll() == grpc::StatusCode::CANCELLED);
}

TEST_CASE("exports beyond the limit are refused, until a client leaves") {
  EndlessExporter exporter;
  const LoopbackServer server(
      MakeExportStreamService(std::ref(exporter), {.at_once = 1, .stall = kPatience}));
  PlainCall first(server.address);
  REQUIRE(exporter.begun.try_acquire_for(kPatience));
  CHECK(PlainCall(server.address).ReadAll() == grpc::StatusCode::RESOURCE_EXHAUSTED);
  first.Cancel();
  first.ReadAll();
  CHECK(exporter.ended.try_acquire_for(kPatience));

  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  bool has_begun = false;
  while (!has_begun && std::chrono::steady_clock::now() < deadline) {
    PlainCall next(server.address);
    has_begun = exporter.begun.try_acquire_for(200ms);
    next.Cancel();
    next.ReadAll();
  }
  CHECK(has_begun);
}

}  // namespace
}  // namespace tessera
