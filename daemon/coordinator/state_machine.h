#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/coordinator/deadlines.h"
#include "daemon/coordinator/events.h"
#include "daemon/coordinator/job_record.h"
#include "daemon/coordinator/pool.h"

namespace tessera {

// Every decision of the coordinator. It has no threads, clock, files or sockets: the same events at
// the same instants give the same effects. Not thread-safe.
//
// Jobs start in the order of their submission, except that one for which the pool is too small
// lets later ones pass.
class StateMachine {
 public:
  // Only workers of `version` are admitted.
  StateMachine(std::string version, const Deadlines& deadlines);

  // The effects are to be carried out in order. Throws Refusal, and then has changed nothing.
  // Events about a worker that is not in the pool are ignored.
  Effects Apply(const Event& event, const Instant& now);

  // Throws the Refusal that applying a new submission would.
  void CheckSubmission(const JobSubmitted& submission) const;
  // The job that this request made earlier, or null. Throws Refusal if another request had the id.
  const JobRecord* FindRequest(const std::string& request_id, uint64_t request_hash) const;
  // Throws Refusal if there is no such job.
  const JobRecord& job(const std::string& id) const;
  // Oldest first.
  const std::deque<JobRecord>& jobs() const { return jobs_; }
  bool has_live_jobs() const { return !live_jobs_.empty(); }
  const Pool& pool() const { return pool_; }

 private:
  void Handle(const JobSubmitted& event);
  void Handle(const CancelRequested& event);
  void Handle(const SyncIntervalRequested& event);
  void Handle(const JobSaved& event);
  void Handle(const WorkerJoined& event);
  void Handle(const WorkerReported& event);
  void Handle(const WorkerDisconnected& event);
  void Handle(const Tick& event);
  void Handle(const ShutdownRequested& event);

  size_t IndexOf(const std::string& job_id) const;
  void CheckOpen() const;
  void Schedule();
  // Starts the job or refuses it, or else returns what it waits for.
  std::string PlanAndStart(JobRecord& job, const std::vector<WorkerId>& workers);
  void Start(JobRecord& job, const std::vector<WorkerId>& workers);
  void Judge(JobRecord& job);
  void Conclude(JobRecord& job, Verdict verdict);
  void RemoveWorker(WorkerId id, const std::string& how);
  void ReviseOrders(WorkerId id);
  void SendCurrentOrders(WorkerId id);

  Deadlines deadlines_;
  Pool pool_;
  std::deque<JobRecord> jobs_;
  std::unordered_map<std::string, size_t> jobs_by_id_;
  std::unordered_map<std::string, size_t> jobs_by_request_id_;
  std::vector<size_t> live_jobs_;  // Those not yet saved, oldest first.
  bool shutting_down_ = false;

  // Of the event that is being applied.
  Instant now_;
  Effects effects_;
};

}  // namespace tessera
