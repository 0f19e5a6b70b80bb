#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/embedding/route.h"
#include "pipeline/train/batch_slot.h"

namespace tessera {

// One or more passes over a split.
struct BatchSource {
  std::function<void(Batch&)> read;  // This rank's share of the next step.
  int64_t steps = 0;
  int64_t steps_per_pass = 1;
  int64_t max_bad_rows = 0;  // In one pass, over all ranks.
  std::function<bool()> stop_requested;
};

// The first stage, all on the host: reads a batch, routes its ids, and trades one small message
// with every rank. That message carries the sizes of the id exchange, and any wish to stop. So all
// ranks learn of a stop with the same batch, and nobody waits for sizes on the step path.
class BatchLoader {
 public:
  BatchLoader(BatchSource source, const Route& route, Communicator& host_group);

  // False, on all ranks alike, after the last step or once a rank has asked to stop.
  bool Load(BatchSlot& slot);

 private:
  struct Header {
    BatchTotals share;
    int64_t wants_to_stop = 0;
  };
  static constexpr int64_t kHeaderWords = sizeof(Header) / sizeof(int64_t);

  // Fills the slot's totals and the two vectors below. False if a rank wants to stop.
  bool TradeSizes(BatchSlot& slot);
  void CountBadRows(const BatchSlot& slot);

  BatchSource source_;
  Communicator& group_;
  int64_t step_ = 0;
  int64_t bad_rows_in_pass_ = 0;
  // A message is a header and then a count for each of the receiver's slots.
  std::vector<int64_t> sent_;
  std::vector<int64_t> sent_bytes_;
  std::vector<int64_t> received_;
  std::vector<int64_t> received_bytes_;
  // For each rank.
  std::vector<int64_t> batch_sizes_;
  std::vector<std::span<const int64_t>> counts_;
};

}  // namespace tessera
