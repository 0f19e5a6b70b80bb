// What goes into the coordinator's state machine, and what comes out.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "daemon/planner/data_profile.h"
#include "proto/job.pb.h"
#include "proto/worker_service.pb.h"

namespace tessera {

// How long the coordinator has been running. Deadlines are measured in it.
using Uptime = std::chrono::milliseconds;

struct Instant {
  Uptime uptime{};
  std::chrono::system_clock::time_point wall;  // Only shown to people.
};

// Names one stay of a worker in the pool. Later stays have greater ids.
using WorkerId = int64_t;

struct JobSubmitted {
  std::string job_id;
  v1::JobSpec spec;  // Normalized.
  int worker_count = 0;
  std::string out_dir;  // Canonical.
  std::string request_id;
  uint64_t request_hash = 0;  // Tells a repeated request from another with the same id.
  DataProfile data;
};

struct CancelRequested {
  std::string job_id;
};

struct SyncIntervalRequested {
  std::string job_id;
  int64_t interval_batches = 0;
};

// The answer to SaveJob.
struct JobSaved {
  std::string job_id;
  std::string error;  // Empty if the file was written.
};

struct WorkerJoined {
  WorkerId worker = 0;
  v1::WorkerIdentity identity;
};

struct WorkerReported {
  WorkerId worker = 0;
  v1::WorkerStatus status;
};

struct WorkerDisconnected {
  WorkerId worker = 0;
};

// Lets deadlines pass. Comes several times a second.
struct Tick {};

struct ShutdownRequested {};

using Event =
    std::variant<JobSubmitted, CancelRequested, SyncIntervalRequested, JobSaved, WorkerJoined,
                 WorkerReported, WorkerDisconnected, Tick, ShutdownRequested>;

struct SendOrders {
  WorkerId worker = 0;
  v1::WorkerOrders orders;
};

// The worker is no longer in the pool: end its call.
struct DismissWorker {
  WorkerId worker = 0;
  std::string reason;
};

// Write the ended job's `job.json`, and answer with JobSaved. Nobody sees the end before that.
struct SaveJob {
  v1::Job job;
};

// Tell the job's watchers.
struct JobChanged {
  std::string job_id;
};

struct LogLine {
  std::string text;
};

using Effect = std::variant<SendOrders, DismissWorker, SaveJob, JobChanged, LogLine>;
using Effects = std::vector<Effect>;

}  // namespace tessera
