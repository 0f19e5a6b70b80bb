#include "pipeline/train/checkpoint/checkpoint_timer.h"

#include <algorithm>

namespace tessera {
namespace {

constexpr double kFirstRetrySeconds = 1;
constexpr double kLongestRetrySeconds = 60;

}  // namespace

CheckpointTimer::CheckpointTimer(double period_seconds, Time now)
    : period_seconds_(period_seconds) {
  Schedule(period_seconds, now);
}

bool CheckpointTimer::IsDue(int64_t request, Time now) const {
  return !is_writing_ && (request > answered_request_ || (due_at_ && now >= *due_at_));
}

void CheckpointTimer::Begin(int64_t request) {
  is_writing_ = true;
  answered_request_ = std::max(answered_request_, request);
  ++count_;
}

void CheckpointTimer::End(bool is_committed, Time now) {
  is_writing_ = false;
  retry_seconds_ =
      is_committed ? 0 : std::clamp(2 * retry_seconds_, kFirstRetrySeconds, kLongestRetrySeconds);
  Schedule(is_committed ? period_seconds_ : retry_seconds_, now);
}

void CheckpointTimer::Schedule(double seconds, Time now) {
  due_at_.reset();
  if (seconds > 0)
    due_at_ = now + std::chrono::ceil<Time::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace tessera
