#include "pipeline/embedding/outgoing_ids.h"

#include <algorithm>

#include "pipeline/embedding/positions.h"

namespace tessera {

OutgoingIds::OutgoingIds(Device& device, const Route& route)
    : route_(route),
      slots_of_feature_(route.tiling.features.size()),
      messages_(device),
      message_bytes_(route.tiling.world_size),
      counts_(route.slots.size()),
      written_(route.slots.size()),
      places_(route.slots.size()),
      bags_(route.tiling.features.size()),
      selected_(route.tiling.features.size()) {
  for (int32_t slot = 0; slot < std::ssize(route.slots); ++slot) {
    if (route.slots[slot].is_sequence()) continue;
    slots_of_feature_[route.slots[slot].feature].push_back(slot);
  }
  for (const SequenceTable& table : route.sequence_tables) {
    distinct_ids_.emplace_back(route, table);
  }
}

void OutgoingIds::Pack(const KeyedJagged& features,
                       std::span<const std::span<const float>> parameters) {
  for (size_t feature = 0; feature < bags_.size(); ++feature) {
    bags_[feature] = &features[feature];
  }
  for (size_t index = 0; index < route_.learned_features.size(); ++index) {
    const int32_t feature = route_.learned_features[index];
    const int32_t top_k = route_.tiling.features[feature].learned->top_k;
    if (top_k == 0) continue;
    KeepHeaviest(features[feature], parameters[index], top_k, selected_[feature]);
    bags_[feature] = &selected_[feature];
  }
  for (DistinctIds& table : distinct_ids_) {
    table.Find(features);
  }
  Count();
  PlaceSlots(features.batch_size());
  WriteDistinctIds();
  for (int32_t feature = 0; feature < std::ssize(slots_of_feature_); ++feature) {
    if (slots_of_feature_[feature].empty()) continue;
    const Jagged& bags = *bags_[feature];
    const float* weights = WeightsOf(feature, bags);
    for (const int32_t slot : slots_of_feature_[feature]) {
      if (!route_.slots[slot].has_all_rows) continue;
      const SlotBags& place = places_[slot];
      std::ranges::copy(bags.offsets, place.offsets);
      std::ranges::copy(bags.values, place.ids);
      if (weights != nullptr) std::copy_n(weights, bags.values.size(), place.weights);
    }
    if (!route_.row_bands[feature].empty()) SplitByRow(feature, bags, weights);
  }
}

std::span<const int64_t> OutgoingIds::CountsFor(int owner) const {
  return std::span(counts_).subspan(route_.first_slot[owner], route_.SlotsOf(owner).size());
}

void OutgoingIds::Count() {
  for (size_t index = 0; index < counts_.size(); ++index) {
    const Slot& slot = route_.slots[index];
    if (slot.is_sequence()) {
      counts_[index] = distinct_ids_[slot.sequence_table].RangeOf(slot.tile).count;
    } else {
      counts_[index] = slot.has_all_rows ? std::ssize(bags_[slot.feature]->values) : 0;
    }
  }
  for (size_t feature = 0; feature < route_.row_bands.size(); ++feature) {
    const std::vector<RowBand>& bands = route_.row_bands[feature];
    if (bands.empty() || slots_of_feature_[feature].empty()) continue;
    for (const int64_t id : bags_[feature]->values) {
      for (const int32_t slot : BandOf(bands, id).slots) {
        ++counts_[slot];
      }
    }
  }
}

void OutgoingIds::PlaceSlots(int64_t bags) {
  own_message_offset_ = 0;
  int64_t own_bytes = 0;
  for (int owner = 0; owner < route_.tiling.world_size; ++owner) {
    int64_t& bytes = owner == route_.rank ? own_bytes : message_bytes_[owner];
    bytes = 0;
    for (const int32_t slot : route_.SlotsOf(owner)) {
      bytes += SlotBytes(route_.slots[slot], bags, counts_[slot]);
    }
    own_message_offset_ += message_bytes_[owner];
  }
  messages_.Resize(own_message_offset_ + own_bytes);

  std::byte* next_own = messages_.host(own_message_offset_);
  std::byte* next_sent = messages_.host();
  for (size_t index = 0; index < places_.size(); ++index) {
    const Slot& slot = route_.slots[index];
    std::byte*& next = slot.tile.rank == route_.rank ? next_own : next_sent;
    places_[index] = SlotBagsAt(next, slot, bags, counts_[index]);
    next += SlotBytes(slot, bags, counts_[index]);
  }
}

// Null for a plain sum, and perhaps where there are no ids.
const float* OutgoingIds::WeightsOf(int32_t feature, const Jagged& bags) {
  const Pooling pooling = route_.tiling.features[feature].pooling;
  if (pooling == Pooling::kSum) return nullptr;
  const std::optional<LearnedWeights>& learned = route_.tiling.features[feature].learned;
  if (learned && learned->kind == ProcessorKind::kPositionWeights && learned->top_k == 0) {
    ListPositions(bags, learned->size, made_weights_);
    return made_weights_.data();
  }
  if (pooling == Pooling::kWeightedSum) return bags.weights.data();
  made_weights_.clear();
  for (size_t bag = 1; bag < bags.offsets.size(); ++bag) {
    const int64_t length = bags.offsets[bag] - bags.offsets[bag - 1];
    if (length > 0) made_weights_.resize(bags.offsets[bag], 1.0F / static_cast<float>(length));
  }
  return made_weights_.data();
}

void OutgoingIds::SplitByRow(int32_t feature, const Jagged& bags, const float* weights) {
  const std::vector<RowBand>& bands = route_.row_bands[feature];
  for (const int32_t slot : slots_of_feature_[feature]) {
    written_[slot] = 0;
  }
  int64_t position = 0;
  for (size_t boundary = 0; boundary < bags.offsets.size(); ++boundary) {
    for (const int64_t end = bags.offsets[boundary]; position < end; ++position) {
      const int64_t id = bags.values[position];
      for (const int32_t slot : BandOf(bands, id).slots) {
        const int64_t index = written_[slot]++;
        places_[slot].ids[index] = id - route_.slots[slot].tile.row_begin;
        if (weights != nullptr) places_[slot].weights[index] = weights[position];
      }
    }
    for (const int32_t slot : slots_of_feature_[feature]) {
      if (!route_.slots[slot].has_all_rows) places_[slot].offsets[boundary] = written_[slot];
    }
  }
}

void OutgoingIds::WriteDistinctIds() {
  for (size_t index = 0; index < places_.size(); ++index) {
    const Slot& slot = route_.slots[index];
    if (!slot.is_sequence()) continue;
    const DistinctIds& table = distinct_ids_[slot.sequence_table];
    const auto [first, count] = table.RangeOf(slot.tile);
    std::ranges::transform(table.ids().subspan(first, count), places_[index].ids,
                           [&](int64_t id) { return id - slot.tile.row_begin; });
  }
}

}  // namespace tessera
