#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace tessera {

// Says when one rank wants a checkpoint that no step count calls for: on request, after
// `every_seconds`, and again after a failure. It has no clock of its own.
class CheckpointTimer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // A period of 0 is never.
  CheckpointTimer(double period_seconds, Time now);

  // `request` is the newest that this rank has heard of. Never true while one is being written.
  bool IsDue(int64_t request, Time now) const;
  // How many have begun.
  int64_t count() const { return count_; }

  // It answers all requests up to this one.
  void Begin(int64_t request);
  void End(bool is_committed, Time now);

 private:
  void Schedule(double seconds, Time now);

  double period_seconds_;
  double retry_seconds_ = 0;
  std::optional<Time> due_at_;
  int64_t answered_request_ = 0;
  int64_t count_ = 0;
  bool is_writing_ = false;
};

}  // namespace tessera
