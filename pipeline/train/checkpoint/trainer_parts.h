#pragma once

#include "pipeline/train/stages.h"
#include "proto/assignment.pb.h"
#include "serializer/job_folder.h"

namespace tessera {

// What checkpoints are taken from and restored into. All of it outlives those who are given it.
struct TrainerParts {
  const v1::Assignment& assignment;
  const JobConfig& config;
  Device& device;
  const Groups& groups;
  Shard& shard;
  Stages& stages;
  FolderLease* lease = nullptr;  // Only rank 0 has one.
};

}  // namespace tessera
