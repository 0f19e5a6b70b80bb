#include "daemon/worker/agent.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "daemon/rpc/worker_call.h"

namespace tessera {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kObserveInterval{100};
constexpr milliseconds kFirstRetry{50};
constexpr milliseconds kLongestRetry{500};
// For the coordinator to read why the worker leaves.
constexpr milliseconds kFarewell{1000};

milliseconds Now() {
  return std::chrono::floor<milliseconds>(std::chrono::steady_clock::now().time_since_epoch());
}

bool IsPermanent(const RpcError& error) {
  using enum RpcCode;
  const RpcCode code = error.code();
  return code == kFailedPrecondition || code == kAlreadyExists || code == kInvalidArgument ||
         code == kUnimplemented || code == kUnauthenticated || code == kPermissionDenied;
}

}  // namespace

// A job's thread is joined with the lock held, so it tells of its end without. At worst the news
// then waits for the next heartbeat.
Agent::Agent(AgentOptions options)
    : coordinator_(options.coordinator),
      means_(std::move(options.means), [this] { Announce(); }),
      logic_(std::move(options.identity), options.patience, means_) {}

WorkerLogic::Exit Agent::Run() {
  caller_ = std::jthread([this] { CallUntilExit(); });
  std::unique_lock lock(mutex_);
  while (!logic_.exit()) {
    news_.wait_for(lock, kObserveInterval);
    logic_.Observe(Now());
  }
  news_.notify_all();
  news_.wait_for(lock, kFarewell, [&] { return has_hung_up_; });
  if (failure_) std::rethrow_exception(failure_);
  return *logic_.exit();
}

void Agent::Leave(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  logic_.Leave(reason, Now());
  Announce();
}

void Agent::CallUntilExit() {
  try {
    milliseconds retry = kFirstRetry;
    for (bool said_why = false;; said_why = true) {
      const RpcError error = Attend();
      std::unique_lock lock(mutex_);
      if (logic_.exit()) break;
      if (IsPermanent(error)) throw RpcError(error);
      if (logic_.has_orders()) {
        spdlog::info("out of the pool, and calling again: {}", error.what());
        retry = kFirstRetry;
      } else if (!said_why) {
        spdlog::info("waiting: {}", error.what());
      }
      if (news_.wait_for(lock, retry, [&] { return logic_.exit().has_value(); })) break;
      retry = std::min(2 * retry, kLongestRetry);
    }
  } catch (const std::exception&) {
    GiveUp();
  }
  const std::lock_guard lock(mutex_);
  has_hung_up_ = true;
  news_.notify_all();
}

RpcError Agent::Attend() {
  WorkerCall call(coordinator_);
  std::unique_lock lock(mutex_);
  call_ended_ = false;
  const v1::WorkerStatus greeting = logic_.BeginCall(Now());
  lock.unlock();
  call.Write(greeting);
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      ReadOrders(call, stop);
      const std::lock_guard ended(mutex_);
      call_ended_ = true;
      news_.notify_all();
    });
    Converse(call);
  }
  return call.Finish();
}

void Agent::ReadOrders(WorkerCall& call, const std::stop_token& stop) {
  // Cancelling a call that has already ended could hide the coordinator's reason.
  const std::stop_callback cancel(stop, [&] { call.Cancel(); });
  while (const std::optional<v1::WorkerOrders> orders = call.Read()) {
    try {
      const std::lock_guard lock(mutex_);
      if (!logic_.has_orders()) spdlog::info("joined the pool at {}", ToString(coordinator_));
      logic_.Obey(*orders, Now());
      Announce();
    } catch (const std::exception&) {
      GiveUp();
    }
  }
}

// Returns when the call has ended, or the worker has said that it leaves.
void Agent::Converse(WorkerCall& call) {
  std::unique_lock lock(mutex_);
  while (!call_ended_) {
    has_news_ = false;
    if (const std::optional<v1::WorkerStatus> status = logic_.NextStatus(Now())) {
      lock.unlock();
      call.Write(*status);
      lock.lock();
      if (!status->leaving().empty()) break;
    }
    news_.wait_for(lock, logic_.TimeToNextStatus(Now()),
                   [&] { return has_news_ || call_ended_ || logic_.exit(); });
  }
  news_.wait_for(lock, kFarewell, [&] { return call_ended_; });
}

void Agent::Announce() {
  has_news_ = true;
  news_.notify_all();
}

void Agent::GiveUp() {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::current_exception();
  logic_.Leave("it cannot stay in the pool", Now());
  Announce();
}

}  // namespace tessera
