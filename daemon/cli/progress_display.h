#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "proto/job.pb.h"

namespace tessera {

// Shows a job's progress on standard error: as a bar on a terminal, and otherwise as a plain line
// every few seconds. Each evaluation gets a line that stays.
class ProgressDisplay {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  // Removes the bar.
  ~ProgressDisplay();

  void Show(const v1::Job& job);

 private:
  std::chrono::steady_clock::time_point next_line_time_;
  std::string waiting_for_;
  int64_t shown_step_ = -1;
  int64_t shown_eval_step_ = 0;
};

}  // namespace tessera
