#include "pipeline/train/step_loop.h"

#include <utility>

namespace tessera {

Schedule ScheduleFor(bool is_pipelined, const Device& device) {
  if (!is_pipelined) return {};
  return {.loading = 1, .sending = 1, .trailing = device.IsDiscrete() ? 1U : 0U};
}

StepLoop::StepLoop(Stages& stages, Pass pass, Schedule schedule, BatchLoader loader,
                   std::span<BatchSlot> slots, Finish finish)
    : stages_(stages),
      pass_(pass),
      schedule_(schedule),
      finish_(std::move(finish)),
      feeder_(std::move(loader), slots) {}

bool StepLoop::Step() {
  while (sent_.size() <= schedule_.sending) {
    BatchSlot* slot = feeder_.Next();
    if (slot == nullptr) break;
    stages_.SendIds(*slot, pass_);
    sent_.push_back(slot);
  }
  if (sent_.empty()) {
    Drain();
    return false;
  }
  stages_.Compute(*sent_.front(), pass_);
  computing_.push_back(sent_.front());
  sent_.erase(sent_.begin());
  FinishAllBut(schedule_.trailing);
  return true;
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
