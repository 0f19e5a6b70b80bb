#pragma once

// An assignment in the pipeline's own terms, so that the step loop needs no Protobuf.

#include <cstdint>

#include "kernels/optimizer.h"
#include "pipeline/embedding/tiling.h"
#include "pipeline/model/model.h"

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

  // `step` counts from 1.
  OptimizerStep At(int64_t step) const;
};

struct JobConfig {
  int rank = 0;
  uint64_t seed = 0;
  Tiling tiling;
  DlrmShape model;
  Dtype operand_dtype = Dtype::kFp32;
  OptimizerConfig sparse_optimizer;
  OptimizerConfig dense_optimizer;
  int64_t batch_size = 0;  // Over all ranks.
  bool is_pipelined = true;

  // The most samples that one rank has in one step.
  int64_t max_rank_batch_size() const {
    return (batch_size + tiling.world_size - 1) / tiling.world_size;
  }
};

JobConfig ConfigOf(const v1::Assignment& assignment);

}  // namespace tessera
