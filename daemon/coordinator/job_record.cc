#include "daemon/coordinator/job_record.h"

#include <algorithm>
#include <cmath>

namespace tessera {
namespace {

void SetTime(JobRecord::Time time, google::protobuf::Timestamp& timestamp) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(time - seconds);
  timestamp.set_seconds(seconds.time_since_epoch().count());
  timestamp.set_nanos(std::chrono::nanoseconds(milliseconds).count());
}

void ShowAttempt(const Attempt& attempt, v1::Job& job) {
  const v1::Progress& progress = attempt.progress();
  job.set_phase(progress.phase());
  job.set_step(progress.step());
  job.set_total_steps(progress.total_steps());
  job.set_samples(progress.samples());
  job.set_loss(progress.loss());
  job.set_samples_per_second(progress.samples_per_second());
  *job.mutable_eval() = progress.eval();
  job.set_eval_step(progress.eval_step());
  *job.mutable_counters() = progress.counters();
  job.set_restarts(attempt.generation() - 1);
  for (const Attempt::Rank& rank : attempt.ranks())
    *job.add_workers() = rank.description;
}

void ShowSyncs(const JobRecord& record, v1::JobSync& sync) {
  sync.set_replicas(record.submission.spec.parallel().replicas());
  if (sync.replicas() == 1) return;
  *sync.mutable_requested() = record.sync_schedule;
  sync.set_revision(record.first_sync_schedule.revision());
  sync.set_interval_batches(record.first_sync_schedule.interval_batches());
  if (!record.attempt) return;

  const std::vector<Attempt::Rank>& ranks = record.attempt->ranks();
  double squared_drift = 0;
  double squared_average = 0;
  for (const Attempt::Rank& rank : ranks) {
    // All ranks adopt a schedule at one batch, so the first to tell of it speaks for the rest.
    if (rank.sync.schedule().revision() > sync.revision()) {
      sync.set_revision(rank.sync.schedule().revision());
      sync.set_interval_batches(rank.sync.schedule().interval_batches());
      sync.set_schedule_since_batch(rank.sync.schedule_since_batch());
    }
    sync.set_syncs(std::max(sync.syncs(), rank.sync.syncs()));
    sync.set_seconds(std::max(sync.seconds(), rank.sync.seconds()));
    squared_drift += rank.sync.squared_drift();
    squared_average += rank.sync.squared_average();
  }
  if (squared_average > 0) sync.set_drift(std::sqrt(squared_drift / squared_average));
  for (const int rank : record.plan.replicas(0).ranks()) {
    sync.set_rows(sync.rows() + ranks[rank].sync.rows());
    sync.set_bytes(sync.bytes() + ranks[rank].sync.bytes());
  }
}

void ShowVerdict(const JobRecord& record, v1::Job& job) {
  job.set_state(record.verdict->state);
  job.set_error(record.verdict->error);
  job.clear_waiting_for();
  SetTime(record.end_time, *job.mutable_end_time());
}

}  // namespace

v1::Job Summarize(const JobRecord& record) {
  v1::Job job;
  job.set_id(record.submission.job_id);
  job.set_name(record.submission.spec.name());
  job.set_worker_count(record.submission.worker_count);
  job.set_out_dir(record.submission.out_dir);
  job.set_cancel_requested(record.cancel_requested);
  SetTime(record.create_time, *job.mutable_create_time());
  if (record.attempt) {
    job.set_state(v1::Job::RUNNING);
    SetTime(record.start_time, *job.mutable_start_time());
    ShowAttempt(*record.attempt, job);
  } else {
    job.set_state(v1::Job::PENDING);
    job.set_waiting_for(record.waiting_for);
  }
  ShowSyncs(record, *job.mutable_sync());
  if (record.saved) ShowVerdict(record, job);
  return job;
}

v1::Job Describe(const JobRecord& record) {
  v1::Job job = Summarize(record);
  *job.mutable_spec() = record.submission.spec;
  if (record.attempt) *job.mutable_plan() = record.plan;
  if (record.forecast) *job.mutable_forecast() = *record.forecast;
  return job;
}

v1::Job DescribeEnded(const JobRecord& record) {
  v1::Job job = Describe(record);
  ShowVerdict(record, job);
  return job;
}

}  // namespace tessera
