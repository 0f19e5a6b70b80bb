#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "pipeline/device/device.h"
#include "pipeline/train/backend.h"
#include "pipeline/train/batch_slot.h"
#include "pipeline/train/in_step_router.h"
#include "pipeline/train/job_config.h"
#include "pipeline/train/shard.h"
#include "pipeline/train/stage_work.h"
#include "pipeline/train/trace.h"

namespace tessera {

// The stages that follow the loader, and the streams and events that order them:
//
//   copy     upload
//   ids             all-to-all, sort
//   compute                     pool, all-to-all, dense, all-to-all, update tables, update dense
//   reduce                                                           all-reduce
//   lookup                                        the next batch's pool, all-to-all (semi-sync)
//
// Calls only enqueue, but for a sync and for ids that are chosen within the step. One thread makes
// them, in the same order on every rank, which fixes the order of all collectives. Destruction
// waits for the streams, so slots must outlive this.
class Stages {
 public:
  struct Stage {
    const char* name;
    StreamRole role;
    void (StageWork::*work)(BatchSlot&, StreamHandle);
  };

  Stages(Device& device, const Groups& groups, const JobConfig& config, Shard& shard);

  void SendIds(BatchSlot& slot, Pass pass);

  // Both record the slot's `done`. `next` is the batch after it, if its ids have been sent.
  void Train(BatchSlot& slot, BatchSlot* next);
  void Score(BatchSlot& slot);

  // Work put here is ordered with all reads and writes of the weights.
  Stream& compute_stream() { return stream(StreamRole::kCompute); }
  Trace& trace() { return trace_; }

 private:
  Stream& stream(StreamRole role) { return *streams_[static_cast<size_t>(role)]; }
  template <const Stage& kStage>
  void Run(BatchSlot& slot);
  void LookUp(BatchSlot& slot);
  void LookUpEarly(BatchSlot& next);

  const JobConfig& config_;
  Shard& shard_;
  StageWork work_;
  std::optional<InStepRouter> in_step_router_;
  int pooled_copy_ = 0;  // The one that the latest batch to compute has.
  Trace trace_;
  std::unique_ptr<Event> tables_updated_;
  std::unique_ptr<Event> gradients_ready_;
  std::unique_ptr<Event> gradients_reduced_;
  std::vector<std::unique_ptr<Stream>> streams_;  // By role.
};

}  // namespace tessera
