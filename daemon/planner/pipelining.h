#pragma once

// Which of a job's work can run ahead of its step, and what holds back the rest. Pure.

#include "proto/job_schema.h"
#include "proto/plan.pb.h"

namespace tessera {

// What the feature's own transforms allow.
v1::Timing TimingOf(const v1::FeatureSpec& feature);

bool PreparesInStep(const v1::JobSpec& job, const JobSchema& schema);

// Fills in the plan's `features` and `prepares_in_step`, and the `timing` of the tables that it
// already has.
void PlanPipelining(const v1::JobSpec& job, const JobSchema& schema, v1::Plan& plan);

}  // namespace tessera
