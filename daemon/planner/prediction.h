#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/planner/cost_model.h"
#include "daemon/planner/memory_model.h"

namespace tessera {

// The two models, summed over a whole plan.
struct Prediction {
  // By place.
  std::vector<StepTime> times;
  std::vector<RankBytes> bytes;
  // For each of Hardware::memories.
  std::vector<double> needed_bytes;

  double SlowestSeconds() const;
};

// `cuts` has one for each table. Pure.
Prediction Predict(const Workload& job, const ReplicaGrid& grid, std::span<const TableCut> cuts);

// What every rank may take, on top of the prediction, of the host memory that is tightest. It is
// the largest integer if no memory is known.
int64_t SpareHostBytesPerRank(const Hardware& hardware, const Prediction& prediction);

}  // namespace tessera
