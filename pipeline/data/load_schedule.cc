#include "pipeline/data/load_schedule.h"

#include <algorithm>

#include "kernels/random.h"

namespace tessera {

LoadSchedule::LoadSchedule(std::span<const BlockSize> blocks, const Lanes& lanes,
                           const ReadPlan& plan)
    : blocks_(blocks), lanes_(lanes), plan_(plan), step_(plan.first_step) {}

std::optional<Load> LoadSchedule::Next(int64_t horizon) {
  for (; due_.empty() && step_ < std::min(horizon, plan_.end_step); ++step_) {
    AddLoadsOfStep();
  }
  if (due_.empty()) {
    return std::nullopt;
  }
  Load load = std::move(due_.front());
  due_.pop_front();
  return load;
}

void LoadSchedule::AddLoadsOfStep() {
  const int64_t step = step_ % lanes_.steps();
  if (step == 0 || windows_.empty()) {
    const uint64_t key = DeriveKey(KeyOf(plan_.seed, "data.shuffle"), step_ / lanes_.steps());
    windows_ = DealWindows(blocks_, lanes_, plan_.shuffle ? std::optional(key) : std::nullopt);
    loaded_until_.assign(lanes_.count(), 0);
  }
  for (const auto& [lane, positions] : lanes_.RunsAt(step, plan_.rank, plan_.world_size)) {
    int64_t& loaded_until = loaded_until_[lane];
    while (loaded_until < positions.end) {
      const Window& window =
          *std::ranges::upper_bound(windows_[lane], std::max(loaded_until, positions.begin), {},
                                    [](const Window& each) { return each.positions.end; });
      due_.push_back({.window = window, .wanted = WantedOf(window, lane)});
      loaded_until = window.positions.end;
    }
  }
}

std::vector<RowRange> LoadSchedule::WantedOf(const Window& window, int lane) const {
  const int64_t epoch_start = step_ - step_ % lanes_.steps();
  const int64_t end = std::min(lanes_.steps(), plan_.end_step - epoch_start);
  std::vector<RowRange> wanted;
  for (int64_t step = step_ - epoch_start;
       step < end && lanes_.PositionsAt(step, lane).begin < window.positions.end; ++step) {
    const RowRange range = lanes_.PositionsAt(step, lane, plan_.rank, plan_.world_size)
                               .Within(window.positions)
                               .Shifted(-window.positions.begin);
    if (range.empty()) {
      continue;
    }
    if (!wanted.empty() && wanted.back().end == range.begin) {
      wanted.back().end = range.end;
    } else {
      wanted.push_back(range);
    }
  }
  return wanted;
}

}  // namespace tessera
