// Where a job starts, what it saves, and what it does after a fault.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

constexpr double kDefaultCheckpointSeconds = 600;
constexpr int kDefaultKeep = 2;
constexpr int kDefaultIncrements = 4;
constexpr int kDefaultRestarts = 5;
constexpr double kDefaultBackoffSeconds = 1;
constexpr double kDefaultMaxBackoffSeconds = 60;

constexpr int64_t kMaxCount = 1'000'000;
// Below the longest chain that a manifest may describe.
constexpr int64_t kMaxIncrements = 1000;
constexpr double kMaxCheckpointSeconds = 1e9;
constexpr double kMaxBackoffSeconds = 1e6;
constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

}  // namespace

void NormalizeInit(v1::InitSpec& init) {
  const bool has_optimizer = init.optimizer() != v1::InitSpec::OPTIMIZER_STATE_UNSPECIFIED;
  const bool has_resized = init.resized_tables() != v1::InitSpec::RESIZED_UNSPECIFIED;
  if (init.checkpoint().empty()) {
    if (!has_optimizer && !has_resized) return;
    throw SpecError(has_optimizer ? "init.optimizer" : "init.resized_tables",
                    "only a warm start uses it. Add init.checkpoint, or remove it.");
  }
  if (!init.weights().empty()) {
    throw SpecError("init.checkpoint",
                    "it excludes init.weights, which is also given. Keep one of the two.");
  }
  if (!has_optimizer) init.set_optimizer(v1::InitSpec::KEEP);
  if (!has_resized) init.set_resized_tables(v1::InitSpec::ERROR);
}

void NormalizeCheckpoint(v1::CheckpointSpec& checkpoint) {
  if (!checkpoint.has_enabled()) checkpoint.set_enabled(true);
  if (!checkpoint.has_every_seconds()) checkpoint.set_every_seconds(kDefaultCheckpointSeconds);
  if (checkpoint.keep() == 0) checkpoint.set_keep(kDefaultKeep);
  if (!checkpoint.has_max_increments()) checkpoint.set_max_increments(kDefaultIncrements);
  CheckCount("checkpoint.every_steps", checkpoint.every_steps(), 0, kMaxSteps);
  CheckNumber("checkpoint.every_seconds", checkpoint.every_seconds(), 0, kMaxCheckpointSeconds);
  CheckCount("checkpoint.keep", checkpoint.keep(), 1, kMaxCount);
  CheckCount("checkpoint.max_increments", checkpoint.max_increments(), 0, kMaxIncrements);
  CheckCount("checkpoint.snapshot_bytes", checkpoint.snapshot_bytes(), 0, kUnbounded);
}

void NormalizeRestart(v1::RestartSpec& restart) {
  if (!restart.has_max_restarts()) restart.set_max_restarts(kDefaultRestarts);
  CheckCount("restart.max_restarts", restart.max_restarts(), 0, kMaxCount);
  CheckNumber("restart.backoff_seconds", restart.backoff_seconds(), 0, kMaxBackoffSeconds);
  CheckNumber("restart.max_backoff_seconds", restart.max_backoff_seconds(), 0, kMaxBackoffSeconds);
  // Either default yields to the figure that was given.
  if (!restart.has_max_backoff_seconds()) {
    restart.set_max_backoff_seconds(std::max(kDefaultMaxBackoffSeconds, restart.backoff_seconds()));
  }
  if (!restart.has_backoff_seconds()) {
    restart.set_backoff_seconds(std::min(kDefaultBackoffSeconds, restart.max_backoff_seconds()));
  }
  if (restart.backoff_seconds() > restart.max_backoff_seconds()) {
    throw SpecError("restart.max_backoff_seconds",
                    fmt::format("{} is below restart.backoff_seconds. Give at least {}.",
                                restart.max_backoff_seconds(), restart.backoff_seconds()));
  }
}

void NormalizeExport(v1::ExportSpec& settings) {
  if (!settings.has_enabled()) settings.set_enabled(true);
  if (settings.table_dtype() == v1::ExportSpec::TABLE_DTYPE_UNSPECIFIED) {
    settings.set_table_dtype(v1::ExportSpec::AS_TRAINED);
  }
}

}  // namespace tessera
