#include "daemon/launcher/restart_budget.h"

#include <algorithm>
#include <utility>

namespace tessera {

std::optional<std::chrono::milliseconds> RestartBudget::Spend(std::chrono::milliseconds lifetime) {
  if (lifetime >= rules_.recovery) {
    restarts_in_a_row_ = 0;
    next_wait_ = {};
  }
  if (rules_.max_restarts && restarts_in_a_row_ >= *rules_.max_restarts) return std::nullopt;
  ++restarts_in_a_row_;
  const std::chrono::milliseconds doubled = std::max(rules_.backoff, 2 * next_wait_);
  return std::exchange(next_wait_, std::min(doubled, rules_.max_backoff));
}

}  // namespace tessera
