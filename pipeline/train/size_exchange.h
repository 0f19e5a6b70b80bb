#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/embedding/routed_batch.h"
#include "pipeline/train/batch_slot.h"
#include "pipeline/train/topology.h"

namespace tessera {

// What a rank tells every other rank about a batch.
struct BatchNote {
  BatchTotals share;
  Wishes wishes;
};

// One small message between every two ranks, before a batch's ids travel. It holds a note and,
// within a replica, the sizes of the id exchanges of some routes.
class SizeExchange {
 public:
  SizeExchange(std::span<const Route> routes, const Topology& topology, Communicator& everyone);

  // `parts` has one packed batch for each route. Returns every rank's note.
  std::span<const BatchNote> Trade(const BatchNote& own, std::span<const RoutedBatch> parts);
  // Tells the same parts what the last trade brought.
  void Describe(std::span<RoutedBatch> parts);

 private:
  static constexpr int kElsewhere = -1;

  Communicator& group_;
  std::vector<int> places_;  // Each rank's, or kElsewhere in another replica.
  std::vector<int64_t> sent_;
  std::vector<int64_t> sent_bytes_;
  std::vector<int64_t> received_;
  std::vector<int64_t> received_bytes_;
  std::vector<BatchNote> notes_;
  // For each place.
  std::vector<int64_t> batch_sizes_;
  std::vector<std::span<const int64_t>> counts_;
};

}  // namespace tessera
