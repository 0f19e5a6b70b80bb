#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "pipeline/data/dataset.h"
#include "pipeline/data/order.h"

namespace tessera {

// What one rank needs of one window.
struct Load {
  Window window;
  std::vector<RowRange> wanted;  // Positions from the window's start, rising.
};

// A rank's loads in the order in which its batches first need them. So whenever a lane runs dry,
// the next load is that lane's.
class LoadSchedule {
 public:
  // `blocks` and `lanes` must outlive this.
  LoadSchedule(std::span<const BlockSize> blocks, const Lanes& lanes, const ReadPlan& plan);

  // The next load, if a step before `horizon` needs it.
  std::optional<Load> Next(int64_t horizon);

 private:
  void AddLoadsOfStep();
  std::vector<RowRange> WantedOf(const Window& window, int lane) const;

  std::span<const BlockSize> blocks_;
  const Lanes& lanes_;
  ReadPlan plan_;
  int64_t step_;
  std::vector<std::vector<Window>> windows_;  // Of `step_`'s epoch.
  std::vector<int64_t> loaded_until_;         // A position for each lane.
  std::deque<Load> due_;
};

}  // namespace tessera
