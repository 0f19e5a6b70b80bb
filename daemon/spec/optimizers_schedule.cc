#include "daemon/spec/optimizers_schedule.h"

#include <fmt/format.h>

#include <cstdint>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using v1::LrSchedule;

void RefuseSettingsOfDecay(const LrSchedule& schedule, const std::string& path) {
  constexpr char kNeedsDecay[] =
      "it has no effect without a decay. Set decay to linear, cosine, exponential or "
      "inverse_sqrt, or leave this out.";
  if (schedule.has_decay_start()) throw SpecError(path + ".decay_start", kNeedsDecay);
  if (schedule.has_decay_end()) throw SpecError(path + ".decay_end", kNeedsDecay);
  if (schedule.final_factor() != 0) throw SpecError(path + ".final_factor", kNeedsDecay);
}

void CheckSpanOfDecay(const LrSchedule& schedule, const std::string& path) {
  const int64_t start =
      schedule.has_decay_start() ? schedule.decay_start() : schedule.warmup_steps();
  if (start < schedule.warmup_steps()) {
    throw SpecError(path + ".decay_start",
                    fmt::format("{} is before the warm-up's end. Give {} or more, or leave it out.",
                                start, schedule.warmup_steps()));
  }
  CheckCount(path + ".decay_start", start, 0, kMaxSteps);
  if (!schedule.has_decay_end()) return;
  if (schedule.decay() == LrSchedule::INVERSE_SQRT) {
    throw SpecError(path + ".decay_end",
                    "inverse_sqrt has no end. Leave this out; final_factor gives it a floor.");
  }
  if (schedule.decay_end() <= start) {
    throw SpecError(path + ".decay_end",
                    fmt::format("{} is not after step {}, where the decay begins. Give a later "
                                "step, or leave it out for the job's last.",
                                schedule.decay_end(), start));
  }
  CheckCount(path + ".decay_end", schedule.decay_end(), 1, kMaxSteps);
}

}  // namespace

void NormalizeSchedule(LrSchedule& schedule, const std::string& path) {
  CheckCount(path + ".warmup_steps", schedule.warmup_steps(), 0, kMaxSteps);
  if (schedule.decay() == LrSchedule::DECAY_UNSPECIFIED) schedule.set_decay(LrSchedule::NONE);
  if (schedule.decay() == LrSchedule::NONE) return RefuseSettingsOfDecay(schedule, path);
  CheckSpanOfDecay(schedule, path);
  CheckNumber(path + ".final_factor", schedule.final_factor(), 0, 1);
  if (schedule.decay() == LrSchedule::EXPONENTIAL && schedule.final_factor() == 0) {
    throw SpecError(path + ".final_factor",
                    "it is missing or 0, which an exponential decay never reaches. Give a number "
                    "above 0, such as 0.01.");
  }
}

}  // namespace tessera
