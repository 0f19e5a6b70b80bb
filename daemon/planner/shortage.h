#pragma once

#include <optional>
#include <span>
#include <string>

#include "daemon/planner/prediction.h"

namespace tessera {

struct Shortage {
  // The table or buffers to blame, the shortfall, and remedies with what the job would then need.
  std::string message;
  std::string table;  // Empty if tables are not the main part.
};

// Nothing if every memory has what `prediction` needs of it free. Pure.
std::optional<Shortage> FindShortage(const Workload& job, const ReplicaGrid& grid,
                                     std::span<const TableCut> cuts, const Prediction& prediction);

}  // namespace tessera
