#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "proto/job.pb.h"

namespace tessera {

// Shows a job's progress on standard error: as a bar on a terminal, and otherwise as a plain line
// every few seconds. Evaluations, the first bad rows, checkpoints and restarts get lines that stay.
class ProgressDisplay {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  // Removes the bar.
  ~ProgressDisplay();

  void Show(const v1::Job& job);

 private:
  void ShowRecovery(const v1::Job& job);
  void ShowCheckpoints(const v1::Job& job);

  std::chrono::steady_clock::time_point next_line_time_;
  std::string waiting_for_;
  int64_t shown_step_ = -1;
  int64_t shown_eval_step_ = 0;
  int shown_bad_rows_ = 0;
  // The generations of the last interruption and of the last origin that were shown.
  int64_t shown_interruption_ = 0;
  int64_t shown_origin_ = 0;
  int64_t shown_checkpoint_step_ = -1;
  std::string shown_checkpoint_error_;
};

}  // namespace tessera
