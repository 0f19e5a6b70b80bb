#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "daemon/coordinator/attempt.h"
#include "daemon/coordinator/events.h"

namespace tessera {

// All that the coordinator knows of one job.
struct JobRecord {
  using Time = std::chrono::system_clock::time_point;

  JobSubmitted submission;
  Time create_time;
  std::string waiting_for;
  bool cancel_requested = false;
  // The latest that was asked for, and the one that the job starts with.
  v1::SyncSchedule sync_schedule;
  v1::SyncSchedule first_sync_schedule;
  // A job that waits for memory is not planned again before this.
  Uptime replan_at{};
  std::optional<v1::Forecast> forecast;

  // From the start on.
  std::optional<Attempt> attempt;
  v1::Plan plan;
  Time start_time;

  // Decided first, and shown once `job.json` has been saved.
  std::optional<Verdict> verdict;
  Time end_time;
  bool saved = false;
};

// The job as clients see it now, without `spec`, `plan` and `forecast`.
v1::Job Summarize(const JobRecord& record);

// The same with them.
v1::Job Describe(const JobRecord& record);

// The whole job as it will be once saved. `record` has a verdict.
v1::Job DescribeEnded(const JobRecord& record);

}  // namespace tessera
