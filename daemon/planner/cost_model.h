#pragma once

// The seconds that one training step takes on one rank. Pure.

#include "daemon/planner/hardware.h"
#include "daemon/planner/tiles.h"
#include "daemon/planner/workload.h"

namespace tessera {

// In the order of v1::StepSeconds.
enum class StepPart {
  kLookup,
  kUpdate,
  kIdExchange,
  kPooledExchange,
  kTableReduce,
  kSync,
  kDense,
  kDenseReduce,
  kCount,
};
using StepTime = Amounts<StepPart>;

// `tile` is not empty.
Charge<StepTime> TimeOfTile(const Workload& job, const ReplicaGrid& grid, const TileLoad& tile);

// For every rank, if each has a whole copy.
StepTime TimeOfCopy(const Workload& job, const ReplicaGrid& grid, const TableLoad& table);

// What every rank spends whatever its tiles: the dense model, the sequences' expansion, and the
// collectives' latency.
StepTime FixedTime(const Workload& job, const ReplicaGrid& grid, bool has_copies);

}  // namespace tessera
