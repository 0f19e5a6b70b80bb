#include "pipeline/train/checkpoint/lockstep.h"

#include <algorithm>
#include <chrono>

namespace tessera {

std::string RunInLockstep(Communicator& host_group, double timeout_seconds, const Headway& beat,
                          const std::function<std::string(const Headway&)>& work) {
  using Clock = std::chrono::steady_clock;
  const std::chrono::duration<double> interval(std::min(1.0, timeout_seconds / 4));

  // A rank that is still at work says nothing, and one that has finished says at least this.
  constexpr char kFinished = '.';
  Clock::time_point last_meeting = Clock::now();
  const std::string complaint = work([&] {
    beat();
    if (Clock::now() - last_meeting < interval) return;
    AllGather(host_group, "");
    last_meeting = Clock::now();
  });

  std::vector<std::string> messages;
  do {
    beat();
    messages = AllGather(host_group, kFinished + complaint);
  } while (std::ranges::any_of(messages, &std::string::empty));
  const auto first =
      std::ranges::find_if(messages, [](const std::string& text) { return text.size() > 1; });
  return first == messages.end() ? "" : first->substr(1);
}

}  // namespace tessera
