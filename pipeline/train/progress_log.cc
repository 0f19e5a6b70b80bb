#include "pipeline/train/progress_log.h"

#include <cerrno>
#include <system_error>

namespace tessera {
namespace {

constexpr std::chrono::milliseconds kReportInterval(50);
// "Recent" is about the last fifty steps.
constexpr double kFade = 0.98;
// Enough to tell any two floats apart.
constexpr int kFloatDigits = 9;

double Seconds(std::chrono::duration<double> duration) {
  return duration.count();
}

}  // namespace

ProgressLog::ProgressLog(const v1::Assignment& assignment, JobControl& control)
    : control_(control) {
  if (assignment.rank() == 0) {
    steps_path_ = std::filesystem::path(assignment.out_dir()) / "steps.csv";
  }
  SetPhase(v1::Progress::STARTING);
}

void ProgressLog::StartTraining(int64_t total_steps) {
  if (!steps_path_.empty()) {
    steps_file_.open(steps_path_);
    if (!steps_file_) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot create " + steps_path_.string());
    }
    // A later failure to write this log is no reason to lose the training.
    steps_file_.precision(kFloatDigits);
    steps_file_ << "step,samples,loss,seconds\n";
  }
  progress_.set_total_steps(total_steps);
  started_ = Clock::now();
  SetPhase(v1::Progress::TRAINING);
}

void ProgressLog::SetPhase(v1::Progress::Phase phase) {
  progress_.set_phase(phase);
  last_step_ = Clock::now();
  Report(last_step_);
}

void ProgressLog::AddStep(const BatchTotals& batch, float loss) {
  const Clock::time_point now = Clock::now();
  totals_ += batch;
  recent_steps_ = kFade * recent_steps_ + 1;
  recent_loss_ = kFade * recent_loss_ + loss;
  recent_samples_ = kFade * recent_samples_ + batch.samples;
  recent_seconds_ = kFade * recent_seconds_ + Seconds(now - last_step_);
  last_step_ = now;

  progress_.set_step(progress_.step() + 1);
  progress_.set_samples(totals_.samples);
  progress_.set_loss(recent_loss_ / recent_steps_);
  progress_.set_samples_per_second(recent_samples_ / recent_seconds_);
  if (steps_file_.is_open()) {
    steps_file_ << progress_.step() << ',' << totals_.samples << ',' << loss << ','
                << Seconds(now - started_) << '\n';
  }
  if (now - last_report_ >= kReportInterval) Report(now);
}

void ProgressLog::SetSyncs(int64_t batch, const SyncSchedule& schedule, const SyncStats& stats) {
  v1::SyncProgress& sync = *progress_.mutable_sync();
  if (schedule.revision != sync.schedule().revision()) sync.set_schedule_since_batch(batch);
  sync.mutable_schedule()->set_revision(schedule.revision);
  sync.mutable_schedule()->set_interval_batches(schedule.interval);
  sync.set_syncs(stats.syncs);
  sync.set_rows(stats.rows);
  sync.set_bytes(stats.bytes);
  sync.set_seconds(stats.seconds);
  sync.set_squared_drift(stats.squared_drift);
  sync.set_squared_average(stats.squared_average);
}

void ProgressLog::SetEvaluation(const std::map<std::string, double>& metrics) {
  progress_.clear_eval();
  progress_.mutable_eval()->insert(metrics.begin(), metrics.end());
  progress_.set_eval_step(progress_.step());
}

void ProgressLog::Report(Clock::time_point now) {
  for (const auto& [name, count] :
       {std::pair("bad_rows", totals_.bad_rows), std::pair("dropped_ids", totals_.dropped_ids),
        std::pair("wrapped_ids", totals_.wrapped_ids)}) {
    if (count > 0) (*progress_.mutable_counters())[name] = count;
  }
  steps_file_.flush();
  control_.Report(progress_);
  last_report_ = now;
}

}  // namespace tessera
