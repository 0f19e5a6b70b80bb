#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "pipeline/train/backend.h"

namespace tessera {

// A DLRM on a random tiling and random batches. The ranks' batches differ in size, from 0 to 5.
struct SmallJob {
  int64_t steps = 14;
  int64_t score_every = 0;
  int64_t rank_1_stops_at = std::numeric_limits<int64_t>::max();
  bool is_pipelined = true;
  int64_t cross_layers = 0;
  Dtype operand_dtype = Dtype::kFp32;
  OptimizerKind optimizer = OptimizerKind::kAdam;
};

struct SmallJobResult {
  std::vector<float> losses;
  std::vector<float> weights;  // This rank's.

  bool operator==(const SmallJobResult&) const = default;
};

// Runs one rank through the real stages and step loop, and leaves the rendezvous.
SmallJobResult TrainSmallJob(
    const SmallJob& job, Backend& backend, const Groups& groups,
    const std::function<void()>& after_each_step = [] {});

}  // namespace tessera
