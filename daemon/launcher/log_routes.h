#pragma once

#include <string>

#include "daemon/launcher/launch_flags.h"
#include "daemon/launcher/launch_plan.h"

namespace tessera {

// Fills in the plan's log folder, and each worker's prefix and routes, from torchrun's log flags.
void RouteLogs(const LaunchFlags& flags, const std::string& launcher_id, LaunchPlan& plan);

}  // namespace tessera
