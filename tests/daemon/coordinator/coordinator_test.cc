// The coordinator with its threads, its database and real folders, but without gRPC.
#include "daemon/coordinator/coordinator.h"

#include <fcntl.h>
#include <spdlog/sinks/callback_sink.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <set>
#include <vector>

#include "daemon/coordinator/errands.h"
#include "daemon/coordinator/job_folder.h"
#include "daemon/coordinator/refusal.h"
#include "daemon/planner/sampling.h"
#include "proto/checkpoint.pb.h"
#include "serializer/manifest.h"
#include "tests/daemon/coordinator/local_pool.h"
#include "tests/serializer/sample_checkpoints.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Reason = Refusal::Reason;
using namespace std::chrono_literals;

std::optional<Reason> RefusalOf(const std::function<void()>& request) {
  try {
    request();
    return std::nullopt;
  } catch (const Refusal& refusal) {
    return refusal.reason();
  }
}

struct EndWatcher : JobWatcher {
  void Show(std::shared_ptr<const std::string> /*job*/, bool is_last) override {
    has_ended = is_last;
  }
  void Dismiss(const std::string& /*reason*/) override {}

  std::atomic<bool> has_ended = false;
};

// Lives as the default logger, whose lines are written only once `reader` is ready.
struct StalledLog {
  StalledLog() {
    const auto write = [ready = reader.get_future().share(), lines = lines](const auto& /*line*/) {
      ready.wait();
      ++*lines;
    };
    spdlog::set_default_logger(spdlog::callback_logger_mt("stalled", write));
  }
  ~StalledLog() { spdlog::set_default_logger(usual); }

  std::promise<void> reader;
  const std::shared_ptr<std::atomic<int>> lines = std::make_shared<std::atomic<int>>(0);
  const std::shared_ptr<spdlog::logger> usual = spdlog::default_logger();
};

TEST_CASE_METHOD(LocalPool, "clients, watchers and workers may all call at once") {
  constexpr int kJobs = 6;
  // Each client repeats the others' requests.
  const auto run_jobs = [&] {
    std::set<std::string> ids;
    for (int number = 0; number < kJobs; ++number) {
      v1::CreateJobRequest request = Request("job" + std::to_string(number), 1 + number % 2);
      request.set_request_id(request.spec().name());
      const std::string id = coordinator->CreateJob(request).id();
      EndWatcher watcher;
      coordinator->Watch(id, watcher);
      if (number % 3 == 0) coordinator->CancelJob(id);
      AwaitCondition([&] {
        coordinator->ListJobs({});
        coordinator->ListWorkers({});
        return watcher.has_ended.load();
      });
      coordinator->Unwatch(id, watcher);
      ids.insert(id);
    }
    return ids;
  };
  {
    const ThreadWorker first(*coordinator, 1);
    const ThreadWorker second(*coordinator, 2);
    std::vector<std::future<std::set<std::string>>> clients(4);
    for (auto& client : clients)
      client = std::async(std::launch::async, run_jobs);
    for (auto& client : clients)
      CHECK(client.get().size() == kJobs);
  }

  const v1::ListJobsResponse before = coordinator->ListJobs({});
  CHECK(before.jobs_size() == kJobs);
  for (const v1::Job& job : before.jobs()) {
    CHECK((job.state() == v1::Job::SUCCEEDED || job.cancel_requested()));
    CHECK(fs::exists(fs::path(job.out_dir()) / "job.json"));
  }
  Restart();
  CHECK(coordinator->ListJobs({}).SerializeAsString() == before.SerializeAsString());
}

TEST_CASE("a stalled reader of the log holds up neither jobs nor the coordinator's end") {
  StalledLog log;
  {
    LocalPool pool;
    const ThreadWorker worker(*pool.coordinator, 1);
    pool.AwaitState(pool.coordinator->CreateJob(pool.Request("j")).id(), v1::Job::SUCCEEDED);
  }
  CHECK(*log.lines == 0);
  log.reader.set_value();
  // The worker joined and left, and the job was submitted, started and ended.
  AwaitCondition([&] { return *log.lines >= 5; });
}

TEST_CASE("errands that hang hold up no others") {
  std::atomic<int> delivered = 0;
  Errands errands([&](const Event& /*result*/) { ++delivered; });
  std::promise<void> file_system;
  const std::shared_future<void> answer = file_system.get_future();
  for (int count = 0; count < 70; ++count) {
    errands.Start([answer]() -> Event {
      answer.wait();
      return Tick{};
    });
  }
  errands.Start([]() -> Event { return Tick{}; });
  AwaitCondition([&] {
    errands.Tend();
    return delivered == 1;
  });
  file_system.set_value();
  AwaitCondition([&] { return delivered == 71; });
}

TEST_CASE_METHOD(LocalPool, "a stored job is held to the next coordinator's write roots") {
  const std::string id = coordinator->CreateJob(Request("outside")).id();
  Restart(JobRoots({folder}, {}, folder / "state/jobs"));
  const ThreadWorker worker(*coordinator, 1);
  const v1::Job job = AwaitState(id, v1::Job::FAILED);
  CHECK_THAT(job.error(), ContainsSubstring("--write-root") && !ContainsSubstring("also"));
  CHECK(job.generation() == 0);
  CHECK(fs::is_empty(folder / "outside"));
}

TEST_CASE_METHOD(LocalPool, "data is sampled only under the read roots") {
  const v1::JobSpec spec = coordinator->CreateJob(Request("j")).spec();
  CHECK(SampleData(spec, AllowedRoots({folder.string()})).sampled_rows == 1);
  CHECK(SampleData(spec, AllowedRoots({(folder / "j").string()})).sampled_rows == 0);
}

TEST_CASE_METHOD(LocalPool, "a job gets no folder that is trained in, or holds a lone export") {
  const auto submit = [&] { coordinator->CreateJob(Request("j")); };
  fs::create_directories(folder / "j/export");
  CHECK(RefusalOf(submit) == Reason::kNotResumable);
  fs::remove(folder / "j/export");

  const int lock = open((folder / "j" / kTrainLockName).c_str(), O_RDWR | O_CREAT, 0600);
  REQUIRE(flock(lock, LOCK_EX) == 0);
  CHECK(RefusalOf(submit) == Reason::kOutDirInUse);
  CHECK_NOTHROW(Coordinator("", {}).CreateJob(Request("j")));
  close(lock);
  CHECK(!RefusalOf(submit));
}

TEST_CASE_METHOD(LocalPool, "a job keeps the plan of its folder's checkpoint, if that suits it") {
  const ThreadWorker first(*coordinator, 1);
  const ThreadWorker second(*coordinator, 2);
  v1::CreateJobRequest request = Request("j", 2);
  const auto run = [&] {
    return AwaitState(coordinator->CreateJob(request).id(), v1::Job::SUCCEEDED);
  };
  const v1::Job earlier = run();
  const int usual_rank = earlier.plan().tables(0).tiles(0).rank();
  {
    FolderLease lease(folder / "j", earlier.id(), 1);
    const fs::path checkpoint = SaveSample(StepSample(1), lease, LocalFileSystem()).path;
    v1::CheckpointManifest manifest = ReadManifest(checkpoint);
    *manifest.mutable_training()->mutable_spec() = earlier.spec();
    v1::Plan& plan = *manifest.mutable_training()->mutable_plan() = earlier.plan();
    plan.mutable_tables(0)->mutable_tiles(0)->set_rank(1 - usual_rank);
    ReplaceFile(checkpoint / kManifestName, ManifestText(manifest));
  }
  CHECK(run().plan().tables(0).tiles(0).rank() == 1 - usual_rank);
  request.set_worker_count(1);
  CHECK(run().plan().world_size() == 1);
}

TEST_CASE_METHOD(LocalPool, "a cancel is not refused because too many calls wait") {
  const ThreadWorker worker(*coordinator, 1);
  v1::CheckpointJobRequest request;
  request.set_id(coordinator->CreateJob(Request("endless")).id());
  AwaitState(request.id(), v1::Job::RUNNING);
  const std::string operation = coordinator->CheckpointJob(request).name();
  const std::string queued = coordinator->CreateJob(Request("queued")).id();

  // One more than may wait.
  std::atomic<bool> is_full = false;
  std::vector<std::jthread> waiters(1025);
  for (std::jthread& waiter : waiters) {
    waiter = std::jthread([&] {
      const auto refusal = RefusalOf([&] {
        while (!coordinator->WaitOperation(operation, 20s).done()) {
        }
      });
      if (refusal == Reason::kLimitReached) is_full = true;
    });
  }
  CHECK_NOTHROW(AwaitCondition([&] { return is_full.load(); }));
  CHECK_NOTHROW(coordinator->CancelJob(queued));
  coordinator->CancelJob(request.id());
  AwaitState(queued, v1::Job::CANCELLED);
}

}  // namespace
}  // namespace tessera
