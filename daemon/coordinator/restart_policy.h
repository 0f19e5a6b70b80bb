// When a job runs again, and on how many workers. Pure.
#pragma once

#include <string>

#include "daemon/coordinator/deadlines.h"
#include "daemon/coordinator/job_record.h"
#include "daemon/coordinator/pool.h"

namespace tessera {

// Adds to the job's history, and charges its budget. Returns false if that was used up.
bool RecordInterruption(const v1::Interruption& why, JobRecord& job);

// The pause that follows the job's last interruption.
Uptime BackoffOf(const JobRecord& job);

// The cause and the log's end, for a job's `error`. `consequence` is a sentence, or empty.
std::string ErrorText(const v1::Interruption& why, const std::string& consequence);

WorkerDemand DemandOf(const JobRecord& job, Uptime now, const Deadlines& deadlines);

// The size for which a running job should stop, given the pool's idle workers, or 0 if none.
int SizeToGrowTo(const JobRecord& job, const Pool& pool, Uptime now, const Deadlines& deadlines);

}  // namespace tessera
