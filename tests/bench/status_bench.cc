// Times `status` against a coordinator that has many workers, stored jobs and watchers.
//
//   status_bench TESSERA [WORKERS [STORED_JOBS [WATCHERS [RUNNING_JOBS [SECONDS]]]]]
//
// It starts its own `TESSERA serve` on loopback, in a temporary folder, and prints JSON.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "daemon/rpc/client.h"
#include "tests/bench/worker_crowd.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kTables = 26;
constexpr auto kCallInterval = 10ms;

struct Sizes {
  int workers = 4096;
  int stored_jobs = 10'000;
  int watchers = 100;
  int running_jobs = 16;
  int seconds = 30;
};

void Await(const std::string& what, const std::function<bool()>& condition) {
  const Clock::time_point deadline = Clock::now() + 5min;
  while (!condition()) {
    if (Clock::now() > deadline) throw std::runtime_error("waited in vain for " + what);
    std::this_thread::sleep_for(50ms);
  }
}

class Serve {
 public:
  Serve(const fs::path& program, const fs::path& folder) {
    const std::string state = folder / "state";
    const fs::path output = folder / "address";
    const fs::path log = folder / "log";
    fs::remove(output);
    pid_ = fork();
    if (pid_ < 0) throw std::runtime_error("cannot start the coordinator");
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(open(output.c_str(), O_WRONLY | O_CREAT, 0600), STDOUT_FILENO);
      dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
      execl(program.c_str(), program.c_str(), "serve", "--listen", "127.0.0.1:0", "--state",
            state.c_str(), nullptr);
      _exit(1);
    }
    Await("the coordinator", [&] {
      if (waitpid(pid_, nullptr, WNOHANG) != 0) throw std::runtime_error("the coordinator ended");
      std::ifstream printed(output);
      return std::getline(printed, address_) && !printed.eof();
    });
  }

  Serve(const Serve&) = delete;

  ~Serve() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  const std::string& address() const { return address_; }

  int64_t PeakKibibytes() const {
    std::ifstream status(fmt::format("/proc/{}/status", pid_));
    std::string word;
    while (status >> word && word != "VmHWM:") {
    }
    int64_t size = 0;
    status >> size;
    return size;
  }

 private:
  pid_t pid_ = -1;
  std::string address_;
};

v1::CreateJobRequest RequestFor(const fs::path& data, int workers) {
  v1::CreateJobRequest request;
  request.set_worker_count(workers);
  v1::JobSpec& spec = *request.mutable_spec();
  spec.mutable_data()->add_train(data);
  spec.mutable_data()->set_label("label");
  spec.add_features()->add_columns("price");
  v1::FeatureSpec& sparse = *spec.add_features();
  sparse.add_columns(fmt::format("C1..C{}", kTables));
  sparse.mutable_embedding()->set_rows(1'000'000);
  sparse.mutable_embedding()->set_dim(16);
  spec.mutable_model()->mutable_dlrm()->add_bottom(16);
  spec.mutable_model()->mutable_dlrm()->add_top(64);
  spec.mutable_model()->mutable_dlrm()->add_top(1);
  spec.mutable_train()->set_batch_size(65536);
  return request;
}

fs::path WriteData(const fs::path& folder) {
  std::string header = "label,price";
  std::string row = "1,2.5";
  for (int table = 1; table <= kTables; ++table) {
    header += fmt::format(",C{}", table);
    row += ",7";
  }
  std::ofstream(folder / "train.csv") << header << '\n' << row << '\n';
  return folder / "train.csv";
}

std::vector<std::string> StoreJobs(const Client& client, const fs::path& data, int count) {
  std::vector<std::string> ids;
  ids.reserve(count);
  for (int index = 0; index < count; ++index)
    ids.push_back(client.CancelJob(client.CreateJob(RequestFor(data, 1)).id()).id());
  return ids;
}

std::vector<std::string> RunJobs(const Client& client, const fs::path& data, const Sizes& sizes) {
  Await("the workers", [&] { return std::ssize(client.ListWorkers()) == sizes.workers; });
  std::vector<std::string> ids;
  for (int index = 0; index < sizes.running_jobs; ++index) {
    ids.push_back(client.CreateJob(RequestFor(data, sizes.workers / sizes.running_jobs)).id());
    Await("a job to train", [&] {
      const v1::Job job = client.GetJob(ids.back());
      if (!job.error().empty()) throw std::runtime_error(job.error());
      return job.step() > 0;
    });
  }
  return ids;
}

std::jthread StartWatcher(const std::string& address, const std::string& id,
                          std::atomic<int64_t>& messages) {
  return std::jthread([address, id, &messages](const std::stop_token& stop) {
    const std::unique_ptr<JobWatch> watch = Client(address).WatchJob(id);
    const std::stop_callback interrupt(stop, [&] { watch->Interrupt(); });
    while (watch->Next())
      ++messages;
  });
}

std::string Percentiles(std::vector<double> times) {
  std::ranges::sort(times);
  return fmt::format(R"({{"calls": {}, "p50_ms": {:.2f}, "p99_ms": {:.2f}, "max_ms": {:.2f}}})",
                     times.size(), times[times.size() / 2], times[times.size() * 99 / 100],
                     times.back());
}

void Measure(const fs::path& program, const fs::path& folder, const Sizes& sizes) {
  const fs::path data = WriteData(folder);
  const std::vector<std::string> stored =
      StoreJobs(Client(Serve(program, folder).address()), data, sizes.stored_jobs);
  const Clock::time_point launch = Clock::now();
  const Serve serve(program, folder);
  const std::chrono::duration<double> start_up = Clock::now() - launch;
  const Client client(serve.address());
  const WorkerCrowd crowd(serve.address(), sizes.workers);
  const std::vector<std::string> running = RunJobs(client, data, sizes);
  std::atomic<int64_t> watched = 0;
  std::vector<std::jthread> watchers;
  watchers.reserve(sizes.watchers);
  for (int index = 0; index < sizes.watchers; ++index)
    watchers.push_back(StartWatcher(serve.address(), running[index % running.size()], watched));

  // Calls are timed from when they were due, so that a stall counts against all that it delays.
  std::mt19937 random(1);
  std::vector<double> of_running;
  std::vector<double> of_stored;
  const int64_t statuses_before = crowd.statuses_sent();
  const Clock::time_point start = Clock::now();
  for (int call = 0; call * kCallInterval < std::chrono::seconds(sizes.seconds); ++call) {
    const Clock::time_point due = start + call * kCallInterval;
    std::this_thread::sleep_until(due);
    const std::vector<std::string>& ids = call % 2 == 0 ? running : stored;
    client.GetJob(ids[random() % ids.size()]);
    const std::chrono::duration<double, std::milli> time = Clock::now() - due;
    (call % 2 == 0 ? of_running : of_stored).push_back(time.count());
  }

  const std::chrono::duration<double> elapsed = Clock::now() - start;
  const auto was_disturbed = [&](auto& id) { return !client.GetJob(id).interruptions().empty(); };
  if (crowd.calls_ended() > 0 || std::ranges::any_of(running, was_disturbed)) {
    throw std::runtime_error("the coordinator lost workers, so the times say nothing");
  }
  fmt::print(R"({{"workers": {}, "stored_jobs": {}, "watchers": {}, "running_jobs": {},
 "status_of_running_job": {},
 "status_of_stored_job": {},
 "worker_statuses_per_second": {:.0f}, "watch_messages_per_second": {:.0f},
 "start_up_seconds": {:.2f}, "coordinator_peak_mib": {}}}
)",
             sizes.workers, sizes.stored_jobs, sizes.watchers, sizes.running_jobs,
             Percentiles(of_running), Percentiles(of_stored),
             static_cast<double>(crowd.statuses_sent() - statuses_before) / elapsed.count(),
             static_cast<double>(watched) / elapsed.count(), start_up.count(),
             serve.PeakKibibytes() / 1024);
}

Sizes ParseSizes(int argc, char** argv) {
  Sizes sizes;
  const std::vector<int*> fields = {&sizes.workers, &sizes.stored_jobs, &sizes.watchers,
                                    &sizes.running_jobs, &sizes.seconds};
  bool is_valid = argc >= 2 && argc - 2 <= std::ssize(fields);
  for (int index = 2; is_valid && index < argc; ++index) {
    *fields[index - 2] = std::stoi(argv[index]);
    is_valid = *fields[index - 2] > 0;
  }
  if (is_valid && sizes.running_jobs <= sizes.workers) return sizes;
  throw std::invalid_argument(
      "usage: status_bench TESSERA [WORKERS [STORED_JOBS [WATCHERS [RUNNING_JOBS [SECONDS]]]]]");
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  std::string folder = std::filesystem::temp_directory_path() / "tessera-status-XXXXXX";
  try {
    const tessera::Sizes sizes = tessera::ParseSizes(argc, argv);
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
    tessera::Measure(std::filesystem::absolute(argv[1]), folder, sizes);
    std::filesystem::remove_all(folder);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    if (std::filesystem::exists(folder)) fmt::print(stderr, "Its files are in {}.\n", folder);
    return 1;
  }
}
