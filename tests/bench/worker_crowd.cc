#include "tests/bench/worker_crowd.h"

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <semaphore>

#include "daemon/worker/worker_logic.h"
#include "proto/worker_service.grpc.pb.h"
#include "version.h"

namespace tessera {
namespace {

using Time = WorkerLogic::Time;

constexpr int kWorkersPerHost = 8;
constexpr Time kStepTime{100};
constexpr Time kPace{20};

Time Now() {
  return std::chrono::floor<Time>(std::chrono::steady_clock::now().time_since_epoch());
}

v1::WorkerIdentity IdentityOf(int index) {
  v1::WorkerIdentity identity;
  identity.set_version(kVersion);
  identity.set_host("host-" + std::to_string(index / kWorkersPerHost));
  identity.set_launcher(identity.host());
  identity.set_pid(index + 1);
  identity.set_address("127.0.0.1");
  identity.mutable_device()->set_kind(v1::Device::CPU);
  identity.mutable_device()->set_threads(1);
  return identity;
}

std::shared_ptr<grpc::Channel> OwnConnection(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

class WorkerCrowd::Member final
    : public grpc::ClientBidiReactor<v1::WorkerStatus, v1::WorkerOrders>,
      private WorkerMeans {
 public:
  Member(const std::string& coordinator, int index)
      : stub_(v1::WorkerService::NewStub(OwnConnection(coordinator))),
        logic_(IdentityOf(index), {}, *this),
        status_(logic_.BeginCall(Now())) {
    stub_->async()->Attend(&context_, this);
    // Writes begin outside the call's own reactions.
    AddHold();
    StartWrite(&status_);
    StartRead(&orders_);
    StartCall();
  }

  ~Member() override {
    context_.TryCancel();
    RemoveHold();
    done_.acquire();
  }

  void Speak(Time now) {
    std::unique_lock lock(mutex_);
    if (is_writing_ || has_ended || now < next_status_at_) return;
    std::optional<v1::WorkerStatus> status = logic_.NextStatus(now);
    next_status_at_ = now + logic_.TimeToNextStatus(now);
    if (!status) return;
    status_ = std::move(*status);
    is_writing_ = true;
    ++statuses_sent;
    lock.unlock();
    StartWrite(&status_);
  }

  std::atomic<int64_t> statuses_sent = 0;
  std::atomic<bool> has_ended = false;

 private:
  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    is_writing_ = !ok;
  }

  void OnReadDone(bool ok) override {
    if (!ok) {
      has_ended = true;
      return;
    }
    std::unique_lock lock(mutex_);
    logic_.Obey(orders_, Now());
    next_status_at_ = {};
    lock.unlock();
    StartRead(&orders_);
  }

  void OnDone(const grpc::Status& /*status*/) override { done_.release(); }

  void Start(const v1::WorkerOrders& orders) override {
    attempt_.set_job_id(orders.assignment().job_id());
    attempt_.set_generation(orders.assignment().generation());
    attempt_.set_state(v1::AttemptStatus::RUNNING);
    attempt_.set_stage("dense");
    attempt_.mutable_progress()->set_phase(v1::Progress::TRAINING);
  }

  void Steer(const v1::WorkerOrders& orders) override {
    if (orders.action() == v1::WorkerOrders::STOP) RequestStop();
  }

  v1::AttemptStatus ReadAttempt() override {
    attempt_.mutable_progress()->set_step(CountBeats());
    return attempt_;
  }

  void RequestStop() override { attempt_.set_state(v1::AttemptStatus::STOPPED); }
  int64_t CountBeats() override { return Now() / kStepTime; }
  HostPort Listen() override { return {"127.0.0.1", 1}; }
  void MoveToward(const std::string& /*peer*/) override {}
  std::vector<v1::MemoryReport> ProbeMemory() override { return {}; }
  int64_t CountBytesRead() override { return 0; }
  void Log(const std::string& /*line*/) override {}
  std::string LogTail() override { return ""; }

  const std::unique_ptr<v1::WorkerService::Stub> stub_;
  grpc::ClientContext context_;
  std::binary_semaphore done_{0};
  std::mutex mutex_;
  WorkerLogic logic_;
  v1::AttemptStatus attempt_;
  v1::WorkerStatus status_;
  v1::WorkerOrders orders_;
  bool is_writing_ = true;
  Time next_status_at_{};
};

WorkerCrowd::WorkerCrowd(const std::string& coordinator, int size) {
  const auto let_all_speak = [this] {
    for (const std::unique_ptr<Member>& member : members_)
      member->Speak(Now());
    std::this_thread::sleep_for(kPace);
  };
  for (int index = 0; index < size; ++index) {
    members_.push_back(std::make_unique<Member>(coordinator, index));
    if (index % (2 * kWorkersPerHost) == 0) let_all_speak();
  }
  pacer_ = std::jthread([let_all_speak](const std::stop_token& stop) {
    while (!stop.stop_requested())
      let_all_speak();
  });
}

WorkerCrowd::~WorkerCrowd() = default;

int64_t WorkerCrowd::statuses_sent() const {
  int64_t total = 0;
  for (const std::unique_ptr<Member>& member : members_)
    total += member->statuses_sent;
  return total;
}

int WorkerCrowd::calls_ended() const {
  int total = 0;
  for (const std::unique_ptr<Member>& member : members_)
    total += member->has_ended ? 1 : 0;
  return total;
}

}  // namespace tessera
