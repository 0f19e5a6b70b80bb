#include "daemon/launcher/restart_budget.h"

#include <catch2/catch_test_macros.hpp>
#include <vector>

namespace tessera {
namespace {

using std::chrono::milliseconds;

// The waits in milliseconds after workers that lived so many, with -1 where none follows.
std::vector<int64_t> Waits(const RestartRules& rules, const std::vector<int64_t>& lifetimes) {
  RestartBudget budget(rules);
  std::vector<int64_t> waits;
  waits.reserve(lifetimes.size());
  for (const int64_t lifetime : lifetimes)
    waits.push_back(budget.Spend(milliseconds(lifetime)).value_or(milliseconds(-1)).count());
  return waits;
}

TEST_CASE("the waits double up to their limit, and stay there") {
  const std::vector<int64_t> waits = Waits({}, std::vector<int64_t>(1000, 0));
  CHECK(std::vector(waits.begin(), waits.begin() + 8) ==
        std::vector<int64_t>{0, 1000, 2000, 4000, 8000, 16'000, 30'000, 30'000});
  CHECK(waits.back() == 30'000);
}

TEST_CASE("a worker that lives long enough restores the budget and ends the backoff") {
  CHECK(Waits({.max_restarts = 2}, {0, 59'999, 0}) == std::vector<int64_t>{0, 1000, -1});
  CHECK(Waits({.max_restarts = 2}, {0, 0, 60'000, 0, 0}) ==
        std::vector<int64_t>{0, 1000, 0, 1000, -1});
  CHECK(Waits({.max_restarts = 0}, {60'000}) == std::vector<int64_t>{-1});
}

}  // namespace
}  // namespace tessera
