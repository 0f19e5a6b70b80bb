#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <thread>

#include "daemon/rpc/address.h"
#include "daemon/rpc/rpc_error.h"
#include "daemon/worker/process_means.h"
#include "daemon/worker/worker_logic.h"

namespace tessera {

class WorkerCall;

struct AgentOptions {
  HostPort coordinator;
  v1::WorkerIdentity identity;
  WorkerPatience patience;
  MeansOptions means;
};

// The shell around WorkerLogic: its clock, and its calls to the coordinator. Those have threads of
// their own, so that a coordinator that hangs holds up neither a signal nor a deadline.
class Agent {
 public:
  // Throws std::runtime_error if it cannot listen on its address.
  explicit Agent(AgentOptions options);

  // Waits for the coordinator, and calls it again whenever the call ends. Throws RpcError if the
  // coordinator will never take this worker, once its job has stopped. A job or a call may still
  // be under way afterwards, and the destructor waits for them.
  WorkerLogic::Exit Run();

  // Makes Run stop the job at a checkpoint, tell the coordinator why, and return. Safe from any
  // thread.
  void Leave(const std::string& reason);

 private:
  void CallUntilExit();
  RpcError Attend();
  void ReadOrders(WorkerCall& call, const std::stop_token& stop);
  void Converse(WorkerCall& call);
  // The status may have changed.
  void Announce();
  // Leaves because of the exception that is being handled.
  void GiveUp();

  const HostPort coordinator_;

  std::mutex mutex_;
  std::condition_variable news_;
  std::atomic<bool> has_news_ = false;
  ProcessMeans means_;
  WorkerLogic logic_;
  bool call_ended_ = false;
  bool has_hung_up_ = false;
  std::exception_ptr failure_;

  std::jthread caller_;
};

}  // namespace tessera
