#pragma once

#include <span>

#include "daemon/coordinator/pool.h"
#include "daemon/planner/hardware.h"

namespace tessera {

// What the workers that were selected for a job have reported of themselves. Pure.
Hardware HardwareOf(const Pool& pool, std::span<const WorkerId> ranks);

// Whether a worker on one of their hosts is busy, and so holds memory that it will give back.
bool HasBusyNeighbour(const Pool& pool, std::span<const WorkerId> ranks);

}  // namespace tessera
