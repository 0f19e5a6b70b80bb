#include "pipeline/train/step_loop.h"

#include <utility>

namespace tessera {

Schedule ScheduleFor(const PipelineConfig& pipeline, const Device& device) {
  if (pipeline.kind == PipelineKind::kBase) return {.prepares_in_step = pipeline.prepares_in_step};
  // Ids travel one step before their lookup, unless they are prepared only just in time for it.
  const size_t lookup_lead = pipeline.kind == PipelineKind::kSemiSync ? 1 : 0;
  return {.loading = 1,
          .sending = lookup_lead + (pipeline.prepares_in_step ? 0 : 1),
          .trailing = device.IsDiscrete() ? 1U : 0U,
          .prepares_in_step = pipeline.prepares_in_step};
}

StepLoop::StepLoop(Stages& stages, Pass pass, Schedule schedule, BatchLoader loader,
                   std::span<BatchSlot> slots, Finish finish)
    : stages_(stages),
      pass_(pass),
      schedule_(schedule),
      finish_(std::move(finish)),
      loader_(std::move(loader)),
      feeder_(
          [this](BatchSlot& slot) {
            return loader_.Read(slot) && (schedule_.prepares_in_step || loader_.Prepare(slot));
          },
          slots) {}

bool StepLoop::Step() {
  while (sent_.size() <= schedule_.sending) {
    BatchSlot* slot = NextPrepared();
    if (slot == nullptr) break;
    stages_.SendIds(*slot, pass_);
    sent_.push_back(slot);
  }
  if (sent_.empty() || sent_.front()->is_past_end) {
    Drain();
    if (!sent_.empty()) sent_.front()->sorted->Synchronize();
    return false;
  }
  wishes_ = sent_.front()->wishes;
  if (pass_ == Pass::kTrain) {
    stages_.Train(*sent_.front(), sent_.size() > 1 ? sent_[1] : nullptr);
  } else {
    stages_.Score(*sent_.front());
  }
  computing_.push_back(sent_.front());
  sent_.erase(sent_.begin());
  FinishAllBut(schedule_.trailing);
  return true;
}

void StepLoop::Abandon() {
  Drain();
  stages_.beat()("wait for data");
  feeder_.AwaitStandstill();
  for (const BatchSlot* slot : sent_) {
    slot->sorted->Synchronize();
  }
}

const BatchSlot* StepLoop::looked_up_early() const {
  return !sent_.empty() && sent_.front()->is_looked_up_early ? sent_.front() : nullptr;
}

BatchSlot* StepLoop::NextPrepared() {
  if (is_stopped_) return nullptr;
  stages_.beat()("wait for data");
  BatchSlot* slot = feeder_.Next();
  is_stopped_ = slot != nullptr && schedule_.prepares_in_step && !loader_.Prepare(*slot);
  return is_stopped_ ? nullptr : slot;
}

void StepLoop::FinishAllBut(size_t count) {
  while (computing_.size() > count) {
    BatchSlot& slot = *computing_.front();
    slot.done->Synchronize();
    finish_(slot);
    computing_.erase(computing_.begin());
    feeder_.ReleaseOldest();
  }
}

}  // namespace tessera
