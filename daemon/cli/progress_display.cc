#include "daemon/cli/progress_display.h"

#include <utility>
#include <vector>

#include "daemon/cli/eval_text.h"
#include "daemon/cli/job_text.h"
#include "daemon/cli/recovery_text.h"
#include "daemon/cli/terminal.h"
#include "proto/job_state.h"

namespace tessera {
namespace {

constexpr std::chrono::seconds kPlainLineInterval{5};

void PrintRows(const std::vector<TextRow>& rows) {
  for (const TextRow& row : rows)
    PrintNote(row[0] + (row[0].empty() ? "  " : " ") + Printable(row[1]));
}

}  // namespace

ProgressDisplay::~ProgressDisplay() {
  ShowStatusLine("");
}

void ProgressDisplay::ShowRecovery(const v1::Job& job) {
  for (const v1::Interruption& interruption : job.interruptions()) {
    if (interruption.generation() <= shown_interruption_) continue;
    shown_interruption_ = interruption.generation();
    PrintRows(InterruptionRows(interruption));
  }
  // The origin is whole only once the attempt has restored.
  const bool has_begun = job.phase() != v1::Progress::PHASE_UNSPECIFIED &&
                         job.phase() != v1::Progress::STARTING &&
                         job.phase() != v1::Progress::RESTORING;
  if (job.state() == v1::Job::PENDING || !has_begun || job.generation() <= shown_origin_) return;
  v1::Origin origin = job.origin();
  if (shown_origin_ > 0) origin.clear_warm_start();
  shown_origin_ = job.generation();
  if (origin.resumed_step() > 0) shown_checkpoint_step_ = origin.resumed_step();
  PrintRows(OriginRows(origin));
}

void ProgressDisplay::ShowCheckpoints(const v1::Job& job) {
  const v1::CheckpointProgress& checkpoints = job.checkpoints();
  if (checkpoints.has_latest() && checkpoints.latest().step() > shown_checkpoint_step_) {
    shown_checkpoint_step_ = checkpoints.latest().step();
    PrintNote("checkpoint at " + Printable(CheckpointLine(checkpoints.latest())));
  }
  const std::string& error = checkpoints.error();
  if (std::exchange(shown_checkpoint_error_, error) != error && !error.empty()) {
    PrintNote("a checkpoint failed, and training goes on: " + Printable(error));
  }
}

void ProgressDisplay::Show(const v1::Job& job) {
  ShowRecovery(job);
  if (job.state() == v1::Job::PENDING) {
    ShowStatusLine("");
    const bool is_new = std::exchange(waiting_for_, job.waiting_for()) != job.waiting_for();
    if (is_new && !waiting_for_.empty()) PrintNote("waiting for " + waiting_for_);
    return;
  }
  if (HasEnded(job)) {
    ShowStatusLine("");
    if (job.step() > 0 && job.step() != shown_step_) PrintNote(ProgressLine(job, TerminalWidth()));
    return;
  }
  waiting_for_.clear();
  if (shown_origin_ == job.generation()) ShowCheckpoints(job);
  // The last evaluation belongs to the job's report.
  if (job.eval_step() > shown_eval_step_ && job.eval_step() != job.total_steps()) {
    shown_eval_step_ = job.eval_step();
    PrintNote(Printable(EvalLine(job)));
  }
  for (; shown_bad_rows_ < job.bad_row_samples_size(); ++shown_bad_rows_) {
    PrintNote("skipped a bad row: " + Printable(job.bad_row_samples(shown_bad_rows_)));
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
