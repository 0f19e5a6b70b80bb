#include "pipeline/train/sync_timeline.h"

namespace tessera {

SyncTimeline::SyncTimeline(const v1::Assignment& assignment)
    : assignment_(assignment),
      first_{.interval = assignment.spec().parallel().sync_interval_batches()} {}

void SyncTimeline::Resume(v1::TrainingRecord& record) {
  if (!record.progress().sync().has_schedule()) return;
  v1::SyncProgress& sync = *record.mutable_progress()->mutable_sync();
  if (record.job_id() != assignment_.job_id()) {
    sync.mutable_schedule()->set_revision(0);
    if (record.spec().parallel().sync_interval_batches() != first_.interval) {
      sync.mutable_schedule()->set_interval_batches(first_.interval);
      sync.set_schedule_since_batch(record.progress().step());
    }
  }
  first_ = {sync.schedule().revision(), sync.schedule().interval_batches()};
}

SyncSchedule SyncTimeline::At(int64_t batch, const v1::SyncSchedule& requested) const {
  SyncSchedule schedule = first_;
  const auto adopt_if_newer = [&schedule](const v1::SyncSchedule& other) {
    if (other.revision() > schedule.revision)
      schedule = {other.revision(), other.interval_batches()};
  };
  bool is_recorded = false;
  for (const v1::SyncChange& change : assignment_.sync_changes()) {
    if (change.since_batch() <= batch) adopt_if_newer(change.schedule());
    is_recorded = is_recorded || change.schedule().revision() >= requested.revision();
  }
  if (!is_recorded) adopt_if_newer(requested);
  return schedule;
}

}  // namespace tessera
