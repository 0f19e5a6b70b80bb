#pragma once

#include <cstdint>

#include "tests/daemon/coordinator/simulation/scenario.h"

namespace tessera {

// Runs a few jobs on two hosts of two workers, through a time of faults and then to their ends. The
// same seed gives the same run. Throws BrokenPromise.
void Simulate(uint32_t seed, const Sabotage& sabotage, Tally& tally);

}  // namespace tessera
