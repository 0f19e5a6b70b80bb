#include "daemon/cli/progress_display.h"

#include <utility>

#include "daemon/cli/job_text.h"
#include "daemon/cli/terminal.h"
#include "proto/job_state.h"

namespace tessera {
namespace {

constexpr std::chrono::seconds kPlainLineInterval{5};

}  // namespace

ProgressDisplay::~ProgressDisplay() {
  ShowStatusLine("");
}

void ProgressDisplay::Show(const v1::Job& job) {
  if (job.state() == v1::Job::PENDING) {
    const bool is_new = std::exchange(waiting_for_, job.waiting_for()) != job.waiting_for();
    if (is_new && !waiting_for_.empty()) PrintNote("waiting for " + waiting_for_);
    return;
  }
  if (HasEnded(job)) {
    ShowStatusLine("");
    if (job.step() > 0 && job.step() != shown_step_) PrintNote(ProgressLine(job, TerminalWidth()));
    return;
  }
  // The last evaluation belongs to the job's report.
  if (job.eval_step() > shown_eval_step_ && job.eval_step() != job.total_steps()) {
    shown_eval_step_ = job.eval_step();
    PrintNote("eval at step " + std::to_string(job.eval_step()) + "  " + EvalLine(job));
  }
  if (const int width = TerminalWidth(); width > 0) {
    ShowStatusLine(ProgressLine(job, width));
    return;
  }
  const auto now = std::chrono::steady_clock::now();
  const bool has_just_begun = shown_step_ == 0 && job.step() > 0;
  if (now < next_line_time_ && !has_just_begun) return;
  next_line_time_ = now + kPlainLineInterval;
  shown_step_ = job.step();
  PrintNote(ProgressLine(job, 0));
}

}  // namespace tessera
