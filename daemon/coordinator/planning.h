// The slow part of starting a job, which runs outside the state machine.
#pragma once

#include <memory>
#include <string>

#include "daemon/coordinator/events.h"

namespace tessera {

// `task.data` is not null. Keeps the earlier plan's tiles if they suit the workers and fit their
// memory, since only then is a resumed job bitwise equal to an unbroken one. Pure.
JobPlanned RunPlanner(const PlanJob& task);

// Why the workers for which a job was planned have no memory for this sync interval. Empty if they
// have. Pure.
std::string WhyIntervalDoesNotFit(const JobBulk& bulk, const DataProfile& data, int64_t interval);

// Adds what workers are sent.
std::shared_ptr<const JobPlan> MakeJobPlan(stored::Plan plan, const v1::JobSpec& spec);

}  // namespace tessera
