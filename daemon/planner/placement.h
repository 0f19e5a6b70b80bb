#pragma once

#include <vector>

#include "daemon/planner/hardware.h"
#include "daemon/planner/tiles.h"
#include "daemon/planner/workload.h"

namespace tessera {

// Cuts every table and gives each tile a place, so that the slowest rank is as fast as can be found
// within the memories' totals. Pure, and blind to what is free of them.
//
// A named sharding always cuts as far as the table's width allows, and only the owners are chosen.
// `auto` takes no cut that would change the training's result.
std::vector<TableCut> PlaceTables(const Workload& job, const ReplicaGrid& grid);

// All places of a range, rising.
std::vector<int> PlacesIn(PlaceRange range);

}  // namespace tessera
