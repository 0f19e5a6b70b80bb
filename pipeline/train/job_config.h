#pragma once

// An assignment in the pipeline's own terms, so that the step loop needs no Protobuf.

#include <cstdint>
#include <memory>

#include "kernels/optimizer.h"
#include "pipeline/embedding/tiling.h"
#include "pipeline/model/model.h"
#include "pipeline/train/topology.h"

namespace tessera {

namespace v1 {
class Assignment;
}  // namespace v1

struct OptimizerConfig {
  OptimizerKind kind = OptimizerKind::kSgd;
  double lr = 0;
  double eps = 0;
  double beta1 = 0;
  double beta2 = 0;
  double moment_scale = 1;  // What an Adagrad's accumulator is divided by, in sharded tables.

  // `step` counts from 1.
  OptimizerStep At(int64_t step) const;
  // For sharded tables. Each of the replicas sees its part of the global batch's gradient, and
  // multiplies it by their number, so that under SGD their average is the step of one process.
  OptimizerStep ShardedAt(int64_t step, int replicas) const;
};

enum class PipelineKind { kBase, kSparseDist, kSemiSync };

struct PipelineConfig {
  PipelineKind kind = PipelineKind::kSparseDist;
  bool prepares_in_step = false;
  // Under kSemiSync, the first batch during which the next one is looked up.
  int64_t start_batch = 0;
  bool stashes_gradients = false;
};

struct JobConfig {
  Topology topology;
  uint64_t seed = 0;
  Tiling tiling;
  std::shared_ptr<const Architecture> model;
  Dtype operand_dtype = Dtype::kFp32;
  OptimizerConfig sparse_optimizer;
  OptimizerConfig dense_optimizer;
  int64_t batch_size = 0;  // Over all ranks.
  PipelineConfig pipeline;
  int64_t trace_steps = 0;
  DenseSharding dense_sharding;

  // The most samples that one rank has in one step.
  int64_t max_rank_batch_size() const {
    return (batch_size + topology.world_size() - 1) / topology.world_size();
  }
};

JobConfig ConfigOf(const v1::Assignment& assignment);

}  // namespace tessera
