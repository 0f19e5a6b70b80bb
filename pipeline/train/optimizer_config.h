#pragma once

// A job's optimizers, and the constants that their kernels take at each step.

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "kernels/optimizer.h"

namespace tessera {

// A factor on the learning rate.
struct RateSchedule {
  enum class Decay { kNone, kLinear, kCosine, kExponential, kInverseSqrt };

  int64_t warmup_steps = 0;
  Decay decay = Decay::kNone;
  int64_t decay_start = 0;           // Not before the warm-up's end.
  std::optional<int64_t> decay_end;  // Default: the job's last step.
  double final_factor = 0;

  // `step` counts from 1.
  double FactorAt(int64_t step, int64_t last_step) const;
  bool operator==(const RateSchedule&) const = default;
};

// When an update happens. Both counts start at 1.
struct UpdateTime {
  int64_t update = 1;  // Adam's t, which runs on from a warm start.
  int64_t step = 1;    // The job's own, which schedules follow.
  int64_t last_step = 1;
};

struct OptimizerConfig {
  OptimizerKind kind = OptimizerKind::kSgd;
  double lr = 0;
  double eps = 0;
  double beta1 = 0;
  double beta2 = 0;
  double moment_scale = 1;  // What an Adagrad's accumulator is divided by, in sharded tables.
  double l2 = 0;
  double decoupled_decay = 0;
  double clip_value = std::numeric_limits<double>::infinity();
  double clip_norm = std::numeric_limits<double>::infinity();
  RateSchedule schedule;

  // For dense layers and replicated tables.
  OptimizerStep At(const UpdateTime& time) const;
  // For sharded tables. Each of the replicas sees its part of the global batch's gradient, and
  // multiplies it by their number, so that under SGD their average is the step of one process.
  OptimizerStep ShardedAt(const UpdateTime& time, int replicas) const;
  bool operator==(const OptimizerConfig&) const = default;
};

struct JobOptimizers {
  // By TableOptimizer::index. Tables with the same settings share an entry, and so a launch.
  std::vector<OptimizerConfig> tables;
  OptimizerConfig dense;

  TableOptimizer AddTable(const OptimizerConfig& config);
  std::vector<OptimizerStep> ReplicatedAt(const UpdateTime& time) const;
  std::vector<OptimizerStep> ShardedAt(const UpdateTime& time, int replicas) const;
};

}  // namespace tessera
