#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "pipeline/train/batch_slot.h"
#include "pipeline/train/run_job.h"
#include "proto/assignment.pb.h"

namespace tessera {

// Keeps a job's Progress, and reports it some twenty times a second. Rank 0 also writes a line for
// each step to `steps.csv`.
class ProgressLog {
 public:
  ProgressLog(const v1::Assignment& assignment, JobControl& control);

  const v1::Progress& progress() const { return progress_; }

  // Starts the clock of `steps.csv`.
  void StartTraining(int64_t total_steps);
  void SetPhase(v1::Progress::Phase phase);
  void AddStep(const BatchTotals& batch, float loss);
  // `batch` is the latest, and had this schedule.
  void SetSyncs(int64_t batch, const SyncSchedule& schedule, const SyncStats& stats);
  void SetEvaluation(const std::map<std::string, double>& metrics);

 private:
  using Clock = std::chrono::steady_clock;

  void Report(Clock::time_point now);

  JobControl& control_;
  std::filesystem::path steps_path_;  // Empty on other ranks.
  std::ofstream steps_file_;
  v1::Progress progress_;
  BatchTotals totals_;
  Clock::time_point started_;
  Clock::time_point last_step_;
  Clock::time_point last_report_;
  // Sums in which older steps fade.
  double recent_steps_ = 0;
  double recent_loss_ = 0;
  double recent_samples_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace tessera
