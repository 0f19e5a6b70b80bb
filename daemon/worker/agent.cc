#include "daemon/worker/agent.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "daemon/rpc/worker_call.h"

namespace tessera {
namespace {

using std::chrono::milliseconds;

// Progress is sampled, so that a step never waits for the network. Other news is sent at once.
constexpr milliseconds kProgressInterval{100};
constexpr milliseconds kFirstRetry{50};
constexpr milliseconds kLongestRetry{1000};
// For the coordinator to read why the worker leaves.
constexpr milliseconds kFarewell{1000};

bool IsPermanent(const RpcError& error) {
  return error.code() == RpcCode::kFailedPrecondition || error.code() == RpcCode::kAlreadyExists ||
         error.code() == RpcCode::kInvalidArgument || error.code() == RpcCode::kUnimplemented;
}

}  // namespace

Agent::Agent(AgentOptions options, JobRunner runner)
    : options_(std::move(options)), runner_(std::move(runner)) {
  store_socket_.emplace(options_.identity.address());
}

template <typename Change>
void Agent::Post(Change change) {
  const std::lock_guard lock(mutex_);
  change(inbox_);
  inbox_.has_news = true;
  news_.notify_one();
}

Agent::Inbox Agent::Collect(Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  news_.wait_for(lock, timeout, [&] { return inbox_.has_news; });
  inbox_.has_news = false;
  if (!exit_ && !inbox_.leave_reason.empty()) {
    exit_ = Exit::kLeft;
    exit_reason_ = inbox_.leave_reason;
  }
  if (!exit_ && abandoned_at_ && IsRunning() &&
      Clock::now() - *abandoned_at_ >= options_.abandon_grace) {
    exit_ = Exit::kSpent;
    exit_reason_ = "it is stuck in a job that has ended, and starts afresh";
  }
  return {.orders = std::exchange(inbox_.orders, std::nullopt), .call_ended = inbox_.call_ended};
}

void Agent::Leave(const std::string& reason) {
  Post([&](Inbox& inbox) { inbox.leave_reason = reason; });
}

Agent::Exit Agent::Run() {
  milliseconds retry = kFirstRetry;
  bool said_why = false;
  while (!exit_) {
    const RpcError error = Attend();
    if (exit_) break;
    if (IsPermanent(error)) throw RpcError(error);
    if (orders_revision_ > 0) {
      spdlog::info("out of the pool, and calling again: {}", error.what());
      retry = kFirstRetry;
    } else if (!said_why) {
      spdlog::info("waiting: {}", error.what());
    }
    said_why = true;
    Collect(milliseconds(0));  // The news that the call has ended must not cut the pause short.
    if (!exit_) Collect(retry);
    retry = std::min(2 * retry, kLongestRetry);
  }
  return *exit_;
}

RpcError Agent::Attend() {
  orders_revision_ = 0;
  Post([](Inbox& inbox) {
    inbox.orders.reset();
    inbox.call_ended = false;
  });
  WorkerCall call(options_.coordinator);
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      ReadOrders(call, stop);
      Post([](Inbox& inbox) { inbox.call_ended = true; });
    });
    Converse(call);
    std::unique_lock lock(mutex_);
    news_.wait_for(lock, kFarewell, [&] { return inbox_.call_ended; });
  }
  return call.Finish();
}

void Agent::ReadOrders(WorkerCall& call, const std::stop_token& stop) {
  // Cancelling a call that has already ended could hide the coordinator's reason.
  const std::stop_callback cancel(stop, [&] { call.Cancel(); });
  while (std::optional<v1::WorkerOrders> orders = call.Read()) {
    Post([&](Inbox& inbox) { inbox.orders = std::move(orders); });
  }
}

// Returns when the call has ended, or the worker has said that it leaves.
void Agent::Converse(WorkerCall& call) {
  v1::WorkerStatus greeting;
  *greeting.mutable_identity() = options_.identity;
  call.Write(greeting);

  std::string last_sent;
  Clock::time_point last_sent_at = Clock::now();
  while (!exit_) {
    Clock::duration timeout = last_sent_at + options_.heartbeat - Clock::now();
    if (IsRunning()) timeout = std::min<Clock::duration>(timeout, kProgressInterval);
    const Inbox inbox = Collect(timeout);
    if (inbox.call_ended) return;
    if (inbox.orders && !exit_) Obey(*inbox.orders);

    const v1::WorkerStatus status = TakeStock();
    std::string bytes = status.SerializeAsString();
    if (bytes != last_sent || Clock::now() - last_sent_at >= options_.heartbeat) {
      call.Write(status);
      last_sent = std::move(bytes);
      last_sent_at = Clock::now();
    }
  }
}

void Agent::Obey(const v1::WorkerOrders& orders) {
  if (orders.revision() <= orders_revision_) return;
  if (orders_revision_ == 0) spdlog::info("joined the pool at {}", ToString(options_.coordinator));

  const bool wants_job = orders.action() != v1::WorkerOrders::IDLE;
  const bool has_that_job = wants_job && job_ && job_->Runs(orders.assignment());
  is_dismissed_ = !wants_job;
  if (!has_that_job && IsRunning()) {
    job_->RequestStop();
    if (!abandoned_at_) abandoned_at_ = Clock::now();
    if (wants_job) return;  // Unanswered orders are sent again.
  } else if (wants_job && !has_that_job) {
    if (!store_socket_) store_socket_.emplace(options_.identity.address());
    const int socket = store_socket_->Release();
    store_socket_.reset();
    abandoned_at_.reset();
    job_.emplace(runner_, orders, socket, [this] { Post([](Inbox& /*inbox*/) {}); });
  }
  if (wants_job) job_->RequestSyncSchedule(orders.sync_schedule());
  if (orders.action() == v1::WorkerOrders::STOP) job_->RequestStop();
  orders_revision_ = orders.revision();
}

v1::WorkerStatus Agent::TakeStock() {
  v1::WorkerStatus status;
  status.set_orders_revision(orders_revision_);
  if (job_) *status.mutable_attempt() = job_->status();
  const bool has_failed = status.attempt().state() == v1::AttemptStatus::FAILED ||
                          status.attempt().state() == v1::AttemptStatus::PEER_FAILED;
  const bool is_on_gpu = options_.identity.device().kind() == v1::Device::CUDA;
  // In the very status that would make the worker idle, so that it is given no further job.
  if (has_failed && is_on_gpu && is_dismissed_ && !exit_) {
    exit_ = Exit::kSpent;
    exit_reason_ = "its job failed on the GPU, and it starts afresh";
  }
  status.set_leaving(exit_reason_);
  if (status.attempt().state() != v1::AttemptStatus::RUNNING) {
    if (!store_socket_) store_socket_.emplace(options_.identity.address());
    status.set_store_address(ToString(store_socket_->address()));
    // A GPU on which a job has failed may never answer.
    if (!has_failed || !is_on_gpu) {
      const std::vector<v1::MemoryReport> memories = options_.probe_memory();
      status.mutable_memories()->Assign(memories.begin(), memories.end());
    }
  }
  return status;
}

bool Agent::IsRunning() const {
  return job_ && job_->status().state() == v1::AttemptStatus::RUNNING;
}

}  // namespace tessera
