#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <fstream>
#include <future>
#include <sstream>

#include "daemon/coordinator/database.h"
#include "daemon/rpc/worker_call.h"
#include "proto/message_json.h"
#include "tests/daemon/rpc/local_coordinator.h"
#include "version.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Status = v1::AttemptStatus;
using namespace std::chrono_literals;

// For workers that send no heartbeats.
struct PatientCoordinator : LocalCoordinator {
  PatientCoordinator() : LocalCoordinator({.silence = 1h}) {}
};

// The worker's side of the protocol, one message at a time.
class ManualWorker {
 public:
  ManualWorker(const std::string& address, int pid, const std::string& version = kVersion)
      : call(ParseHostPort(address)) {
    v1::WorkerStatus greeting;
    v1::WorkerIdentity& identity = *greeting.mutable_identity();
    identity.set_version(version);
    identity.set_host("here");
    identity.set_pid(pid);
    identity.set_launcher("test");
    identity.mutable_device()->set_kind(v1::Device::CPU);
    call.Write(greeting);
    status_.set_store_address("127.0.0.1:1");
  }

  v1::WorkerOrders TakeOrders() {
    const v1::WorkerOrders orders = call.Read().value();
    status_.set_orders_revision(orders.revision());
    status_.mutable_attempt()->set_job_id(orders.assignment().job_id());
    status_.mutable_attempt()->set_generation(orders.assignment().generation());
    Report(Status::RUNNING, 0);
    return orders;
  }

  void Report(Status::State state, int step, const std::string& counter = "bad_rows") {
    status_.mutable_attempt()->set_state(state);
    v1::Progress& progress = *status_.mutable_attempt()->mutable_progress();
    progress.set_step(step);
    progress.clear_counters();
    (*progress.mutable_counters())[counter] = 2;
    call.Write(status_);
  }

  void ReportCheckpoint(int step, int request) {
    v1::CheckpointProgress& news =
        *status_.mutable_attempt()->mutable_progress()->mutable_checkpoints();
    news.mutable_latest()->set_step(step);
    news.set_committed_request(request);
    Report(Status::RUNNING, step);
  }

  WorkerCall call;

 private:
  v1::WorkerStatus status_;
};

RpcError ErrorOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const RpcError& error) {
    return error;
  }
  throw std::logic_error("the call succeeded");
}

std::string ReadFile(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

TEST_CASE_METHOD(PatientCoordinator, "a job's file is in place when its watcher hears of the end") {
  const std::string id = Submit("first", 1);
  const auto watch = client->WatchJob(id);
  const v1::Job pending = watch->Next().value();
  CHECK(pending.state() == v1::Job::PENDING);
  CHECK(!pending.has_spec());

  ManualWorker worker(address, 7);
  CHECK(worker.TakeOrders().action() == v1::WorkerOrders::IDLE);
  CHECK(worker.TakeOrders().assignment().spec().features(1).embedding().table() == "item");
  CHECK(client->ListWorkers().at(0).job_id() == id);
  worker.Report(Status::FINISHED, 12);
  v1::Job job;
  while (job.state() != v1::Job::SUCCEEDED)
    job = watch->Next().value();

  const std::string json = ReadFile(folder / "state/jobs" / id / "job.json");
  CHECK(json == ToJson(job));
  CHECK(json == ToJson(client->GetJob(id)));
  for (const char* part :
       {R"("state": "SUCCEEDED")", R"("step": 12,)", R"("restarts": 0,)", R"("error": "")",
        R"("eval": {})", R"("bad_rows": 2)", R"("rank": 0)", R"("pid": 7)", R"("row_end": 100)"}) {
    CHECK_THAT(json, ContainsSubstring(part));
  }
  CHECK(!watch->Next());
}

TEST_CASE_METHOD(PatientCoordinator, "refusals carry a code, a reason and a field") {
  v1::CreateJobRequest request = Request("bad", 1);
  const auto check = [&](RpcCode code, const char* reason, const char* field) {
    const RpcError error = ErrorOf([&] { client->CreateJob(request); });
    CHECK(error.code() == code);
    CHECK(error.reason() == reason);
    CHECK_THAT(error.field(), ContainsSubstring(field));
    CHECK(client->ListJobs().empty());
  };
  SECTION("spec") {
    request.mutable_spec()->mutable_train()->set_batch_size(-1);
    check(RpcCode::kInvalidArgument, "INVALID_SPEC", "train.batch_size");
  }
  SECTION("input") {
    request.mutable_spec()->mutable_data()->set_train(0, folder / "absent.csv");
    check(RpcCode::kFailedPrecondition, "MISSING_INPUT", "data.train");
  }
  SECTION("count") {
    request.set_worker_count(-1);
    check(RpcCode::kInvalidArgument, "INVALID_REQUEST", "worker_count");
  }
  SECTION("range") {
    request.set_min_worker_count(2);
    check(RpcCode::kInvalidArgument, "INVALID_REQUEST", "min_worker_count");
  }
  SECTION("a relative folder, with a name longer than gRPC's headers") {
    request.set_out_dir(std::string(100'000, 'x'));
    check(RpcCode::kInvalidArgument, "INVALID_REQUEST", "out_dir");
  }
  SECTION("a folder under a file") {
    request.set_out_dir(folder / "train.csv/out");
    check(RpcCode::kFailedPrecondition, "OUT_DIR_UNUSABLE", "out_dir");
  }
  SECTION("an unknown job") {
    CHECK(ErrorOf([&] { client->GetJob("x"); }).code() == RpcCode::kNotFound);
    CHECK(ErrorOf([&] { client->CancelJob("x"); }).code() == RpcCode::kNotFound);
    CHECK(ErrorOf([&] { client->WatchJob("x")->Next(); }).code() == RpcCode::kNotFound);
  }
}

TEST_CASE_METHOD(PatientCoordinator, "a folder is one job's, however it is written") {
  v1::CreateJobRequest request = Request("first", 1);
  request.set_out_dir(folder / "out/");
  const v1::Job first = client->CreateJob(request);
  fs::create_directory_symlink(folder, folder / "link");
  request.set_out_dir(folder / "link/./out");
  CHECK(ErrorOf([&] { client->CreateJob(request); }).reason() == "OUT_DIR_IN_USE");
  CHECK(client->CancelJob(first.id()).state() == v1::Job::CANCELLED);
  CHECK(fs::exists(folder / "out/job.json"));
  CHECK(client->CreateJob(request).out_dir() == first.out_dir());
}

TEST_CASE_METHOD(PatientCoordinator, "a job whose file cannot be written has failed") {
  const v1::Job job = client->CreateJob(Request("blocked", 1));
  fs::create_directory(fs::path(job.out_dir()) / "job.json");
  const v1::Job ended = client->CancelJob(job.id());
  CHECK(ended.state() == v1::Job::FAILED);
  CHECK_THAT(ended.error(), ContainsSubstring("cannot write " + job.out_dir()));
}

TEST_CASE_METHOD(PatientCoordinator, "validate_only leaves nothing, and a retry acts once") {
  v1::CreateJobRequest request = Request("once", 1);
  request.set_request_id("r");
  request.set_out_dir(folder / "out");
  request.set_validate_only(true);
  const v1::Job preview = client->CreateJob(request);
  CHECK(preview.id().empty());
  CHECK(preview.spec().has_optimizer());
  CHECK(!fs::exists(folder / "out"));

  request.set_validate_only(false);
  const std::string id = client->CreateJob(request).id();
  fs::remove(folder / "train.csv");
  CHECK(client->CreateJob(request).id() == id);
  CHECK(client->ListJobs().size() == 1);
  request.set_worker_count(2);
  CHECK(ErrorOf([&] { client->CreateJob(request); }).reason() == "REQUEST_ID_REUSED");
}

TEST_CASE_METHOD(PatientCoordinator, "a list longer than a page is whole and in order") {
  // A private one, which waits for no disk.
  client.emplace(server.emplace(ServerOptions{.listen = "127.0.0.1:0"}).address());
  v1::CreateJobRequest request = Request("many", 1);
  std::vector<std::string> submitted;
  while (submitted.size() <= 1000) {
    request.set_out_dir(folder / std::to_string(submitted.size()));
    submitted.push_back(client->CreateJob(request).id());
  }
  std::vector<std::string> listed;
  for (const v1::Job& job : client->ListJobs())
    listed.push_back(job.id());
  CHECK(listed == submitted);
}

TEST_CASE_METHOD(PatientCoordinator, "a job larger than gRPC's default limit gets through") {
  v1::CreateJobRequest request = Request("wide", 1);
  const v1::FeatureSpec model = request.spec().features(1);
  for (int table = 0; table < 4300; ++table) {
    v1::FeatureSpec& feature = *request.mutable_spec()->add_features() = model;
    feature.set_columns(0, std::to_string(table) + std::string(1000, 'c'));
  }
  REQUIRE(request.ByteSizeLong() > 4 << 20);
  CHECK(client->CreateJob(request).spec().features_size() == 4302);
  ManualWorker worker(address, 1);
  worker.TakeOrders();
  CHECK(worker.TakeOrders().assignment().plan().tables_size() == 4301);
}

TEST_CASE_METHOD(PatientCoordinator, "watchers that do not read hold up nobody") {
  constexpr int kSteps = 400;
  const std::string id = Submit("watched", 1);
  const std::string idle_id = Submit("never starts", 9);
  std::vector<std::unique_ptr<JobWatch>> idle_watches(200);
  for (auto& watch : idle_watches)
    watch = client->WatchJob(idle_id);
  const auto stalled = Client(address).WatchJob(id);
  stalled->Next();

  ManualWorker worker(address, 1);
  worker.TakeOrders();
  worker.TakeOrders();
  // In all, far more than the connection's buffers hold.
  const std::string ballast(256 << 10, 'b');
  for (int step = 1; step < kSteps; ++step)
    worker.Report(Status::RUNNING, step, ballast);
  worker.Report(Status::FINISHED, kSteps);
  CHECK(AwaitEnd(id).step() == kSteps);

  int messages = 0;
  v1::Job last;
  for (; const std::optional<v1::Job> job = stalled->Next(); ++messages)
    last = *job;
  CHECK(last.state() == v1::Job::SUCCEEDED);
  CHECK(messages < kSteps);
}

TEST_CASE_METHOD(PatientCoordinator, "another thread can interrupt a watch") {
  const std::string id = Submit("waits", 1);
  const auto watch = client->WatchJob(id);
  watch->Next();
  auto next = std::async(std::launch::async, [&] { return watch->Next(); });
  watch->Interrupt();
  CHECK(!next.get());
  CHECK(client->GetJob(id).state() == v1::Job::PENDING);
}

TEST_CASE_METHOD(PatientCoordinator, "a worker of another version is told why it is refused") {
  ManualWorker worker(address, 1, "0.0.1");
  CHECK(!worker.call.Read());
  const RpcError error = worker.call.Finish();
  CHECK(error.reason() == "VERSION_MISMATCH");
  CHECK_THAT(error.what(), ContainsSubstring("0.0.1") && ContainsSubstring(kVersion));
}

TEST_CASE("a silent worker's call is ended") {
  const LocalCoordinator coordinator({.silence = 200ms});
  ManualWorker worker(coordinator.address, 1);
  while (worker.call.Read()) {
  }
  CHECK_THAT(worker.call.Finish().what(), ContainsSubstring("did not answer for 0.2 seconds"));
  CHECK(coordinator.client->ListWorkers().empty());
}

TEST_CASE_METHOD(PatientCoordinator, "a second server can share neither the port nor the folder") {
  CHECK_THROWS_WITH(Server({.listen = address, .state_dir = folder / "second"}),
                    ContainsSubstring("cannot listen at " + address));
  CHECK_THROWS_WITH(Server({.listen = "127.0.0.1:0", .state_dir = folder / "state"}),
                    ContainsSubstring("another coordinator is using"));
}

TEST_CASE_METHOD(PatientCoordinator, "jobs, request ids and operations outlive the server") {
  v1::CreateJobRequest request = Request("kept", 1);
  request.set_request_id("r");
  const std::string id = client->CreateJob(request).id();
  const v1::Job ended = client->CancelJob(Submit("ended", 1));
  ManualWorker worker(address, 1);
  worker.TakeOrders();
  worker.TakeOrders();
  const std::string name = client->CheckpointJob(id, "first").name();
  CHECK(worker.TakeOrders().checkpoint_request() == 1);
  CHECK(!client->WaitOperation(name, 1ms).done());
  auto waited = std::async(std::launch::async, [&] { return client->WaitOperation(name, 1min); });
  worker.ReportCheckpoint(5, 1);
  CHECK(waited.get().checkpoint().step() == 5);
  const std::string open = client->CheckpointJob(id).name();

  Restart();
  CHECK(ToJson(client->GetJob(ended.id())) == ToJson(ended));
  const v1::Job job = client->CreateJob(request);
  CHECK(job.id() == id);
  CHECK(job.state() == v1::Job::RUNNING);
  CHECK(job.checkpoints().latest().step() == 5);
  CHECK(client->CheckpointJob(id, "first").checkpoint().step() == 5);
  CHECK(!client->GetOperation(open).done());
  CHECK(client->ListOperations(id).size() == 2);
}

TEST_CASE_METHOD(PatientCoordinator, "a database that is newer or damaged is left alone") {
  server.reset();
  const fs::path file = folder / "state/state.sqlite";
  std::string cause;
  SECTION("newer") {
    Database(file).Run("PRAGMA user_version = 2");
    cause = "version 2 of the schema";
  }
  SECTION("damaged") {
    std::ofstream(file) << std::string(1000, 'x');
    cause = "not a database";
  }
  const std::string before = ReadFile(file);
  CHECK_THROWS_WITH(Restart(), ContainsSubstring(file) && ContainsSubstring(cause));
  CHECK(ReadFile(file) == before);
}

// While it lives, no file of this process can be written.
class FullDisk {
 public:
  FullDisk() : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &limit_);
    const rlimit none = {.rlim_cur = 0, .rlim_max = limit_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &none);
  }

  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &limit_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit limit_{};
};

TEST_CASE_METHOD(PatientCoordinator,
                 "a request that cannot be stored is refused, and nothing lost") {
  const std::string id = Submit("before", 1);
  std::optional<FullDisk> full(std::in_place);
  const RpcError submit = ErrorOf([&] { Submit("refused", 1); });
  const RpcError cancel = ErrorOf([&] { client->CancelJob(id); });
  full.reset();
  CHECK(submit.reason() == "STATE_NOT_WRITTEN");
  CHECK(cancel.code() == RpcCode::kUnavailable);
  CHECK(!client->GetJob(id).cancel_requested());

  Submit("after", 1);
  Restart();
  const std::vector<v1::Job> jobs = client->ListJobs();
  REQUIRE(jobs.size() == 2);
  CHECK(jobs[0].state() == v1::Job::PENDING);
  CHECK(jobs[1].name() == "after");
}

TEST_CASE_METHOD(PatientCoordinator, "a shutdown ends watches, and then clients say what to do") {
  const auto watch = client->WatchJob(Submit("interrupted", 1));
  watch->Next();
  server->Shutdown();
  CHECK(ErrorOf([&] {
          while (watch->Next()) {
          }
        }).reason() == "SHUTTING_DOWN");

  const RpcError error = ErrorOf([&] { Client(address).ListJobs(); });
  CHECK(error.code() == RpcCode::kUnavailable);
  CHECK_THAT(error.what(), ContainsSubstring(address) && ContainsSubstring("tessera serve"));
}

}  // namespace
}  // namespace tessera
