#pragma once

// An assignment in the pipeline's own terms, so that the step loop needs no Protobuf.

#include <cstdint>
#include <memory>

#include "pipeline/embedding/tiling.h"
#include "pipeline/keyed/keyed_config.h"
#include "pipeline/model/model.h"
#include "pipeline/train/optimizer_config.h"
#include "pipeline/train/topology.h"

namespace tessera {

namespace v1 {
class Assignment;
}  // namespace v1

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
  JobOptimizers optimizers;
  int64_t batch_size = 0;  // Over all ranks.
  PipelineConfig pipeline;
  int64_t trace_steps = 0;
  DenseSharding dense_sharding;
  KeyedConfig keyed;

  // The most samples that one rank has in one step.
  int64_t max_rank_batch_size() const {
    return (batch_size + topology.world_size() - 1) / topology.world_size();
  }
};

JobConfig ConfigOf(const v1::Assignment& assignment);

}  // namespace tessera
