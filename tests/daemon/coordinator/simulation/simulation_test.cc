// TESSERA_SEEDS=FIRST:COUNT picks the seeds, such as 0:100000 for a long run, or 17:1 for one.
#include "tests/daemon/coordinator/simulation/simulation.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <string>
#include <utility>

namespace tessera {
namespace {

constexpr uint32_t kDefaultSeeds = 1000;

std::pair<uint32_t, uint32_t> ChosenSeeds() {
  const char* choice = std::getenv("TESSERA_SEEDS");
  if (choice == nullptr) return {0, kDefaultSeeds};
  const std::string text = choice;
  const size_t colon = text.find(':');
  REQUIRE(colon != std::string::npos);
  return {std::stoul(text.substr(0, colon)), std::stoul(text.substr(colon + 1))};
}

// Empty if all were kept.
std::string BrokenBy(uint32_t seed, const Sabotage& sabotage, Tally& tally) {
  try {
    Simulate(seed, sabotage, tally);
    return "";
  } catch (const BrokenPromise& broken) {
    return broken.what();
  }
}

bool IsCaught(const Sabotage& sabotage, const std::string& promise) {
  Tally tally;
  for (uint32_t seed = 0; seed < kDefaultSeeds; ++seed) {
    if (BrokenBy(seed, sabotage, tally).starts_with(promise)) return true;
  }
  return false;
}

TEST_CASE("every promise is kept under every seed") {
  const auto [first, count] = ChosenSeeds();
  Tally tally;
  for (uint32_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    CHECK(BrokenBy(seed, {}, tally) == "");  // NOLINT(readability-container-size-empty): shows it.
  }
  if (count < kDefaultSeeds) return;

  for (int fault = 0; fault < static_cast<int>(SimulatedFault::kCount); ++fault) {
    CAPTURE(fault);
    CHECK(tally["fault " + std::to_string(fault)] > 0);
  }
  for (const char* outcome :
       {"SUCCEEDED", "FAILED", "CANCELLED", "DIED interruption", "SILENT interruption",
        "WEDGED interruption", "FAILED interruption", "LEFT interruption", "GREW interruption",
        "resumed", "started afresh", "killed by its launcher", "operation succeeded",
        "operation failed"}) {
    CAPTURE(outcome);
    CHECK(tally[outcome] > 0);
  }
}

TEST_CASE("seeds with rare races keep every promise") {
  Tally tally;
  for (const uint32_t seed : {10523, 11385, 12809, 16931}) {
    CAPTURE(seed);
    CHECK(BrokenBy(seed, {}, tally) == "");  // NOLINT(readability-container-size-empty): shows it.
  }
}

TEST_CASE("a seed always gives the same run") {
  Tally one;
  Tally other;
  for (uint32_t seed = 0; seed < 10; ++seed) {
    Simulate(seed, {}, one);
    Simulate(seed, {}, other);
  }
  CHECK(one == other);
}

TEST_CASE("planted bugs are caught") {
  SECTION("one rank is given another schedule of checkpoints") {
    const auto alter = [](v1::WorkerOrders& orders) {
      if (orders.assignment().rank() != 1 || !orders.assignment().has_spec()) return;
      orders.mutable_assignment()->mutable_spec()->mutable_checkpoint()->set_every_steps(5);
    };
    CHECK(IsCaught({.alter_orders = alter}, "all ranks run the same actions at the same steps"));
  }
  SECTION("a restart is not told of the syncs that were adopted") {
    const auto alter = [](v1::WorkerOrders& orders) {
      if (orders.has_assignment()) orders.mutable_assignment()->clear_sync_changes();
    };
    CHECK(IsCaught({.alter_orders = alter}, "batches that are trained again have the same syncs"));
  }
  SECTION("a commit loses a part") {
    CHECK(IsCaught({.loses_a_part_at_commit = true}, "committed checkpoints are whole"));
  }
  SECTION("a worker answers a request with an earlier checkpoint") {
    const auto alter = [](v1::WorkerStatus& status) {
      if (!status.attempt().progress().has_checkpoints()) return;
      status.mutable_attempt()->mutable_progress()->mutable_checkpoints()->set_committed_request(9);
    };
    CHECK(IsCaught({.alter_status = alter}, "an operation's checkpoint was committed after"));
  }
  SECTION("request ids do not survive a crash") {
    const auto alter = [](JobRestored& job) { job.submission.clear_request_id(); };
    CHECK(IsCaught({.alter_restored_job = alter}, "a repeated request acts once"));
  }
  SECTION("orders leave before their generation is durable") {
    CHECK(
        IsCaught({.acknowledges_unwritten_state = true}, "each rank of a generation starts once"));
  }
  SECTION("a restarted coordinator does not recognize its workers") {
    const auto alter = [](JobRestored& job) {
      for (stored::Holder& holder : *job.state.mutable_holders())
        holder.clear_incarnation();
    };
    CHECK(IsCaught({.alter_restored_job = alter}, "faults of the network and of the coordinator"));
  }
  SECTION("deadlines never pass") {
    CHECK(IsCaught({.drops_ticks = true}, "jobs finish once faults stop"));
  }
}

}  // namespace
}  // namespace tessera
