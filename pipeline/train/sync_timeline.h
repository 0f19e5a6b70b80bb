#pragma once

#include <cstdint>

#include "pipeline/train/batch_slot.h"
#include "proto/checkpoint.pb.h"

namespace tessera {

// Which sync schedule one rank wishes for at each batch. Batches that an earlier attempt has
// trained follow the schedules that it adopted, so that they come out the same.
class SyncTimeline {
 public:
  // The assignment outlives it.
  explicit SyncTimeline(const v1::Assignment& assignment);

  // Carries on with the checkpoint's schedule, unless the job file has a new one. Another job's
  // requests become this job's own schedule, in `record` too.
  void Resume(v1::TrainingRecord& record);

  SyncSchedule At(int64_t batch, const v1::SyncSchedule& requested) const;

 private:
  const v1::Assignment& assignment_;
  SyncSchedule first_;
};

}  // namespace tessera
