#include "tests/daemon/rpc/local_coordinator.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <thread>

namespace tessera {
namespace {

constexpr char kSpec[] = R"pb(
  data { label: "label" }
  features { columns: "price" }
  features {
    columns: "item"
    embedding { rows: 100 dim: 4 sharding: ROW_WISE }
  }
  model {
    dlrm {
      bottom: 4
      top: [ 8, 1 ]
    }
  }
  train { batch_size: 8 }
  restart { max_restarts: 0 }
)pb";

std::filesystem::path MakeTemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "tessera-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  return std::filesystem::canonical(pattern);
}

}  // namespace

LocalCoordinator::LocalCoordinator(const Deadlines& deadlines)
    : folder(MakeTemporaryFolder()), deadlines_(deadlines) {
  std::ofstream(folder / "train.csv") << "label,price,item\n1,2.5,7\n";
  server.emplace(ServerOptions{"127.0.0.1:0", folder / "state", deadlines});
  address = server->address();
  client.emplace(address);
}

LocalCoordinator::~LocalCoordinator() {
  server.reset();
  std::filesystem::remove_all(folder);
}

void LocalCoordinator::Restart() {
  server.reset();
  server.emplace(ServerOptions{address, folder / "state", deadlines_});
  client.emplace(address);
}

v1::CreateJobRequest LocalCoordinator::Request(const std::string& name, int worker_count) const {
  v1::CreateJobRequest request;
  request.set_worker_count(worker_count);
  v1::JobSpec& spec = *request.mutable_spec();
  if (!google::protobuf::TextFormat::ParseFromString(kSpec, &spec)) {
    throw std::logic_error("the sample job does not parse");
  }
  spec.set_name(name);
  spec.mutable_data()->add_train(folder / "train.csv");
  return request;
}

std::string LocalCoordinator::Submit(const std::string& name, int worker_count) const {
  return client->CreateJob(Request(name, worker_count)).id();
}

v1::Job LocalCoordinator::AwaitEnd(const std::string& id) const {
  const std::unique_ptr<JobWatch> watch = client->WatchJob(id);
  v1::Job last;
  while (const std::optional<v1::Job> job = watch->Next())
    last = *job;
  return last;
}

void LocalCoordinator::AwaitStep(const std::string& id, int64_t step) const {
  Await([&] {
    const v1::Job job = client->GetJob(id);
    return !job.workers().empty() &&
           std::ranges::all_of(job.workers(), [&](auto& rank) { return rank.step() >= step; });
  });
}

void LocalCoordinator::AwaitIdleWorkers(int count) const {
  Await([&] {
    return std::ranges::count(client->ListWorkers(), v1::Worker::IDLE, &v1::Worker::state) == count;
  });
}

void Await(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace tessera
