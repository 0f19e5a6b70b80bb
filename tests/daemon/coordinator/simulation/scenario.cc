#include "tests/daemon/coordinator/simulation/scenario.h"

#include <utility>

namespace tessera {
namespace {

constexpr auto kFirstHarmful = static_cast<size_t>(SimulatedFault::kKilledWorker);

}  // namespace

Scenario::Scenario(uint32_t seed, Sabotage sabotage, Tally& tally)
    : sabotage(std::move(sabotage)), random_(seed), tally_(tally) {
  allowed_ = random_();
  const int kind = Below(8);
  if (kind < 2) allowed_ &= (1 << kFirstHarmful) - 1;
  if (kind == 2) allowed_.reset().set(Below(static_cast<int>(allowed_.size())));
}

bool Scenario::Strikes(SimulatedFault fault, int per_mille) {
  const auto index = static_cast<size_t>(fault);
  if (faults_are_over_ || !allowed_[index] || !Chance(per_mille)) return false;
  struck_.set(index);
  Count("fault " + std::to_string(index));
  return true;
}

bool Scenario::IsHarmless() const {
  return (struck_ >> kFirstHarmful).none();
}

bool Scenario::HasOnly(SimulatedFault fault) const {
  return struck_ == Faults().set(static_cast<size_t>(fault));
}

}  // namespace tessera
