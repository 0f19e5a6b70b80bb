#pragma once

// Which changes to a job's optimizers its saved state and its schedules cannot follow.

#include <string>
#include <vector>

#include "proto/job_spec.pb.h"

namespace tessera {

// An optimizer that is of another kind than in a checkpoint. Kinds are named as in job files.
struct OptimizerChange {
  std::string subject;  // Such as `optimizer.dense`.
  std::string saved;
  std::string now;
};

// Both jobs are normalized. A table that only one of them has is no change.
std::vector<OptimizerChange> OptimizerChangesBetween(const v1::JobSpec& saved,
                                                     const v1::JobSpec& job);

// A decay without `decay_end` is drawn over the job's length, so another length would move the
// rates under a job that has begun. Says so, with the remedy, or else returns nothing.
std::string WhyScheduleCannotResume(const v1::JobSpec& saved, const v1::JobSpec& job);

}  // namespace tessera
