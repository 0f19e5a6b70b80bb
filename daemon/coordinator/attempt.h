#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/coordinator/deadlines.h"
#include "daemon/coordinator/events.h"

namespace tessera {

// How a job ends.
struct Verdict {
  v1::Job::State state = v1::Job::FAILED;
  std::string error;
};

// One run of a job on a fixed set of workers. Gathers the ranks' reports, and decides when the run
// is over and who is to blame. Pure.
class Attempt {
 public:
  struct Rank {
    WorkerId worker = 0;
    v1::JobWorker description;
    v1::AttemptStatus::State state = v1::AttemptStatus::RUNNING;
    v1::SyncProgress sync;
    bool has_reported = false;
  };

  Attempt(int64_t generation, std::vector<Rank> ranks, std::string store_address);

  int64_t generation() const { return generation_; }
  const std::vector<Rank>& ranks() const { return ranks_; }
  const std::string& store_address() const { return store_address_; }
  // That of the rank that has come furthest.
  const v1::Progress& progress() const { return progress_; }
  bool stop_requested() const { return stop_requested_at_.has_value(); }

  // Returns whether progress() changed. A rank's first account of its end stands.
  bool Record(int rank, const v1::AttemptStatus& status, Uptime now);
  // `how` continues a sentence that begins with the rank, such as "died".
  void Lose(int rank, const std::string& how);
  void RequestStop(Uptime now);

  // Nothing while the attempt goes on.
  std::optional<Verdict> Decide(Uptime now, const Deadlines& deadlines) const;

 private:
  void End(int rank, v1::AttemptStatus::State state);
  std::string Name(int rank) const;
  std::string BlameSilentRanks() const;

  int64_t generation_;
  std::vector<Rank> ranks_;
  std::string store_address_;
  v1::Progress progress_;
  int furthest_rank_ = 0;
  size_t ended_ranks_ = 0;
  size_t finished_ranks_ = 0;
  std::optional<Uptime> stop_requested_at_;
  std::string root_cause_;  // The first error or death that was a rank's own.
  std::string symptom_;     // The first complaint about a peer.
  Uptime symptom_at_{};
};

}  // namespace tessera
