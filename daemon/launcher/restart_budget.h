#pragma once

#include <chrono>
#include <optional>

namespace tessera {

struct RestartRules {
  // Of one worker in a row. Absent for no limit.
  std::optional<int> max_restarts;
  // The first restart of a row comes at once, the second after this long, and each later one after
  // twice as long as the one before.
  std::chrono::milliseconds backoff{1000};
  std::chrono::milliseconds max_backoff{30'000};
  // A worker that has lived this long ends the row.
  std::chrono::milliseconds recovery{60'000};
};

// Decides whether, and when, one of a launcher's workers is started again.
class RestartBudget {
 public:
  explicit RestartBudget(const RestartRules& rules) : rules_(rules) {}

  // The wait before a worker that lived for `lifetime` is replaced, or nothing if it is not.
  std::optional<std::chrono::milliseconds> Spend(std::chrono::milliseconds lifetime);

  int restarts_in_a_row() const { return restarts_in_a_row_; }

 private:
  RestartRules rules_;
  int restarts_in_a_row_ = 0;
  std::chrono::milliseconds next_wait_{0};
};

}  // namespace tessera
