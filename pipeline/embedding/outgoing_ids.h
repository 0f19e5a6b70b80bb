#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/data/keyed_jagged.h"
#include "pipeline/device/buffer.h"
#include "pipeline/embedding/distinct_ids.h"
#include "pipeline/embedding/id_message.h"
#include "pipeline/embedding/route.h"

namespace tessera {

// One batch's ids, sorted into a message for each owner. Reused from batch to batch.
class OutgoingIds {
 public:
  OutgoingIds(Device& device, const Route& route);

  // On the host. `features` has the tiling's features, and only ids that are rows of their tables.
  // In a sequence, an id below 0 stands for a vector of zeros.
  // Only top_k needs `parameters`: the host's copy of each of Route::learned_features' parameters.
  void Pack(const KeyedJagged& features, std::span<const std::span<const float>> parameters);

  // How many ids each of Route::SlotsOf(owner) has. The owner needs this before the exchange.
  std::span<const int64_t> CountsFor(int owner) const;
  // The same for all of Route::slots.
  std::span<const int64_t> counts() const { return counts_; }
  // One for each of Route::sequence_tables.
  std::span<const DistinctIds> distinct_ids() const { return distinct_ids_; }

  // The peers' messages in rank order, and after them this rank's message to itself.
  StagedBuffer& messages() { return messages_; }
  // For each rank; 0 for this one, whose message stays where it is.
  std::span<const int64_t> message_bytes() const { return message_bytes_; }
  std::byte* own_message_on_device() const { return messages_.device(own_message_offset_); }

 private:
  void Count();
  void PlaceSlots(int64_t bags);
  const float* WeightsOf(int32_t feature, const Jagged& bags);
  void SplitByRow(int32_t feature, const Jagged& bags, const float* weights);
  void WriteDistinctIds();

  const Route& route_;
  std::vector<std::vector<int32_t>> slots_of_feature_;  // None for a sequence.
  std::vector<DistinctIds> distinct_ids_;
  StagedBuffer messages_;
  std::vector<int64_t> message_bytes_;
  int64_t own_message_offset_ = 0;
  // One entry for each slot.
  std::vector<int64_t> counts_;
  std::vector<int64_t> written_;
  std::vector<SlotBags> places_;
  // One entry for each feature.
  std::vector<const Jagged*> bags_;
  std::vector<Jagged> selected_;
  std::vector<float> made_weights_;
};

}  // namespace tessera
