// What all parts of one simulated run share.
#pragma once

#include <bitset>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>
#include <string>

#include "daemon/coordinator/events.h"

namespace tessera {

inline constexpr std::chrono::milliseconds kTurn{500};

// Those before kKilledWorker must cost no job a restart.
enum class SimulatedFault {
  kLostMessage,
  kLateMessage,
  kRepeatedMessage,
  kDroppedCall,
  kLostReply,
  kCrashedCoordinator,
  kFailedStateWrite,
  kKilledWorker,
  kFrozenWorker,
  kWedgedRank,
  kSignalledWorker,
  kLostHost,
  kCutOffHost,
  kTransientError,
  kFailedFileWrite,
  kCount,
};

// Ways to plant a bug from the outside.
struct Sabotage {
  std::function<void(v1::WorkerOrders&)> alter_orders;
  std::function<void(v1::WorkerStatus&)> alter_status;
  std::function<void(JobRestored&)> alter_restored_job;
  bool acknowledges_unwritten_state = false;
  bool drops_ticks = false;
  bool loses_a_part_at_commit = false;
};

class BrokenPromise : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

inline void Promise(bool is_kept, const char* promise) {
  if (!is_kept) throw BrokenPromise(promise);
}

// How often each fault struck and each outcome came about.
using Tally = std::map<std::string, int64_t>;

class Scenario {
 public:
  // Each seed allows its own few faults, since all at once would hide what one does alone.
  Scenario(uint32_t seed, Sabotage sabotage, Tally& tally);

  int Below(int limit) { return static_cast<int>(random_() % limit); }
  bool Chance(int per_mille) { return Below(1000) < per_mille; }
  // Whether the fault happens now.
  bool Strikes(SimulatedFault fault, int per_mille);
  void StopFaults() { faults_are_over_ = true; }
  // Whether nothing has struck that may restart a job.
  bool IsHarmless() const;
  bool HasOnly(SimulatedFault fault) const;

  void Count(const std::string& what) { ++tally_[what]; }

  const Sabotage sabotage;
  std::chrono::milliseconds now{};

 private:
  using Faults = std::bitset<static_cast<size_t>(SimulatedFault::kCount)>;

  std::mt19937 random_;
  Faults allowed_;
  Faults struck_;
  bool faults_are_over_ = false;
  Tally& tally_;
};

}  // namespace tessera
