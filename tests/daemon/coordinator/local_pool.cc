#include "tests/daemon/coordinator/local_pool.h"

#include <google/protobuf/text_format.h>

#include <chrono>
#include <fstream>
#include <stdexcept>

#include "tests/serializer/sample_checkpoints.h"
#include "version.h"

namespace tessera {
namespace {

using namespace std::chrono_literals;

constexpr char kSpec[] = R"pb(
  data { label: "label" }
  features { columns: "price" }
  features {
    columns: "item"
    embedding { rows: 100 dim: 4 sharding: TABLE_WISE }
  }
  model {
    dlrm {
      bottom: 4
      top: [ 8, 1 ]
    }
  }
  train { batch_size: 8 }
)pb";

}  // namespace

void AwaitCondition(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(5ms);
  }
}

ThreadWorker::ThreadWorker(Coordinator& coordinator, int pid) {
  v1::WorkerStatus greeting;
  v1::WorkerIdentity& identity = *greeting.mutable_identity();
  identity.set_version(kVersion);
  identity.set_host("a");
  identity.set_launcher("a");
  identity.set_pid(pid);
  identity.mutable_device()->set_kind(v1::Device::CPU);
  const WorkerId id = coordinator.Join(greeting, *this);
  thread_ = std::jthread([this, &coordinator, id](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      coordinator.Report(id, NextStatus());
      std::this_thread::sleep_for(5ms);
    }
    coordinator.Disconnect(id);
  });
}

void ThreadWorker::Send(const v1::WorkerOrders& orders, std::shared_ptr<const std::string> bulk) {
  const std::lock_guard lock(mutex_);
  orders_ = orders;
  if (bulk && orders_.MergeFromString(*bulk)) {
    is_endless_ = orders_.assignment().spec().name() == "endless";
  }
}

v1::WorkerStatus ThreadWorker::NextStatus() {
  const std::lock_guard lock(mutex_);
  v1::WorkerStatus status;
  status.set_orders_revision(orders_.revision());
  if (orders_.action() == v1::WorkerOrders::IDLE) {
    status.set_store_address("store:1");
    return status;
  }
  v1::AttemptStatus& attempt = *status.mutable_attempt();
  attempt.set_job_id(orders_.assignment().job_id());
  attempt.set_generation(orders_.assignment().generation());
  attempt.set_state(is_endless_ ? v1::AttemptStatus::RUNNING : v1::AttemptStatus::FINISHED);
  if (orders_.action() == v1::WorkerOrders::STOP) attempt.set_state(v1::AttemptStatus::STOPPED);
  return status;
}

LocalPool::LocalPool() : folder(std::filesystem::canonical(NewTestFolder())) {
  std::ofstream(folder / "train.csv") << "label,price,item\n1,2.5,7\n";
  Restart();
}

LocalPool::~LocalPool() {
  coordinator.reset();
  std::filesystem::remove_all(folder);
}

void LocalPool::Restart(const JobRoots& roots) {
  coordinator.emplace(folder / "state", Deadlines{.silence = 1h}, roots);
}

v1::CreateJobRequest LocalPool::Request(const std::string& name, int worker_count) const {
  v1::CreateJobRequest request;
  request.set_worker_count(worker_count);
  request.set_out_dir(folder / name);
  v1::JobSpec& spec = *request.mutable_spec();
  if (!google::protobuf::TextFormat::ParseFromString(kSpec, &spec)) {
    throw std::logic_error("the sample job does not parse");
  }
  spec.set_name(name);
  spec.mutable_data()->add_train(folder / "train.csv");
  return request;
}

v1::Job LocalPool::AwaitState(const std::string& id, v1::Job::State state) {
  AwaitCondition([&] { return coordinator->GetJob(id).state() == state; });
  return coordinator->GetJob(id);
}

}  // namespace tessera
