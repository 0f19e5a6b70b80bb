#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "daemon/rpc/address.h"
#include "daemon/rpc/rpc_error.h"
#include "daemon/worker/job_thread.h"
#include "daemon/worker/network.h"
#include "proto/worker_service.pb.h"

namespace tessera {

class WorkerCall;

struct AgentOptions {
  HostPort coordinator;
  v1::WorkerIdentity identity;
  // Called for each status while no job runs.
  std::function<std::vector<v1::MemoryReport>()> probe_memory;
  // The longest time between two statuses.
  std::chrono::milliseconds heartbeat = std::chrono::seconds(1);
  // How long a job may run on after the coordinator has given it up.
  std::chrono::milliseconds abandon_grace = std::chrono::seconds(5);
};

// Keeps a worker in its coordinator's pool, and runs the jobs that it is given, one at a time. A
// job runs on while the coordinator is out of reach.
class Agent {
 public:
  enum class Exit {
    kLeft,
    // Only a new process will do: a job that was given up has not returned, or a job has failed on
    // a GPU, where an error or an aborted collective can spoil the CUDA context for good.
    kSpent,
  };

  // Throws std::runtime_error if it cannot listen on the identity's address.
  Agent(AgentOptions options, JobRunner runner);

  // Waits for the coordinator, and calls it again whenever the call ends. Throws RpcError if the
  // coordinator will never take this worker. A job may still be running afterwards, and the
  // destructor waits for it.
  Exit Run();

  // Makes Run tell the coordinator why, and return. Safe from any thread.
  void Leave(const std::string& reason);

 private:
  using Clock = std::chrono::steady_clock;

  // What other threads have for Run's.
  struct Inbox {
    std::optional<v1::WorkerOrders> orders;
    bool call_ended = false;
    std::string leave_reason;
    bool has_news = false;
  };

  RpcError Attend();
  void ReadOrders(WorkerCall& call, const std::stop_token& stop);
  void Converse(WorkerCall& call);
  void Obey(const v1::WorkerOrders& orders);
  v1::WorkerStatus TakeStock();
  bool IsRunning() const;

  template <typename Change>
  void Post(Change change);
  // Waits for news, takes the orders out of the inbox, and sets `exit_` if it is time to go.
  Inbox Collect(Clock::duration timeout);

  const AgentOptions options_;
  const JobRunner runner_;

  std::mutex mutex_;
  std::condition_variable news_;
  Inbox inbox_;

  // Only Run's thread touches these.
  bool is_dismissed_ = false;  // Whether the latest orders name no job.
  int64_t orders_revision_ = 0;
  std::optional<Exit> exit_;
  std::string exit_reason_;
  std::optional<ListeningSocket> store_socket_;  // While no job runs.
  std::optional<Clock::time_point> abandoned_at_;
  std::optional<JobThread> job_;  // The latest, which may have ended.
};

}  // namespace tessera
