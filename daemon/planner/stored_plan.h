#pragma once

#include <vector>

#include "daemon/planner/hardware.h"
#include "daemon/planner/tiles.h"

namespace tessera {

namespace v1 {
class Plan;
}  // namespace v1

// The cuts that give exactly the plan's tiles. Throws std::invalid_argument if there are none.
std::vector<TableCut> CutsOfStoredPlan(const v1::Plan& plan, const Workload& job,
                                       const ReplicaGrid& grid);

}  // namespace tessera
