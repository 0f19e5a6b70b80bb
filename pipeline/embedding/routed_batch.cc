#include "pipeline/embedding/routed_batch.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

#include "pipeline/embedding/id_message.h"

namespace tessera {

RoutedBatch::Sections::Sections(const Route& route) {
  for (int source = 0; source < route.tiling.world_size; ++source) {
    segment_count += std::ssize(route.SlotsServing(source));
  }
  for (const ColumnBand& band : route.column_bands) {
    gather_source_count += std::ssize(band.slots);
  }
  scatter_count = std::ranges::count_if(route.slots, &Slot::is_gathered);
  segments = layout.Add<Segment>(segment_count);
  gather_sums = layout.Add<BlockSum>(std::ssize(route.column_bands));
  gather_sources = layout.Add<Block>(gather_source_count);
  scatter_sums = layout.Add<BlockSum>(scatter_count);
  scatter_sources = layout.Add<Block>(scatter_count);
}

RoutedBatch::RoutedBatch(Device& device, const Route& route, const LocalTables& tables,
                         Mirrored<Processor> processors)
    : device_(device),
      kernels_(device.kernels()),
      route_(route),
      outgoing_(device, route),
      layout_(route),
      sections_(route),
      descriptors_(device, sections_.layout.bytes()),
      received_(device),
      workspace_(device),
      processors_(processors),
      learned_weights_(device),
      processor_workspace_(device),
      bags_of_one_(device),
      received_bytes_(route.tiling.world_size),
      unread_(route.tiling.world_size) {
  lookup_ = {tables.tiles(),
             descriptors_.mirrored<Segment>(sections_.segments, sections_.segment_count)};
  gather_ = {descriptors_.mirrored<BlockSum>(sections_.gather_sums, route.column_bands.size()),
             descriptors_.mirrored<Block>(sections_.gather_sources, sections_.gather_source_count)};
  scatter_ = {descriptors_.mirrored<BlockSum>(sections_.scatter_sums, sections_.scatter_count),
              descriptors_.mirrored<Block>(sections_.scatter_sources, sections_.scatter_count)};
  if (!route.sequence_tables.empty()) sequences_.emplace(device, route);
}

void RoutedBatch::Describe(std::span<const int64_t> batch_sizes,
                           std::span<const std::span<const int64_t>> counts) {
  // Workspaces are sized for the calling thread's GPU, and this may be a new loader's thread.
  device_.BindThread();
  size_ = batch_sizes[route_.rank];
  layout_.Arrange(batch_sizes, counts, outgoing_.counts());
  if (sequences_) {
    sequences_->Describe(outgoing_.distinct_ids(), layout_, size_);
    CountUpToMostIds(counts);
  }
  PlaceMessages(batch_sizes, counts);
  DescribeSegments(batch_sizes, counts);
  if (processors_.size > 0) PlaceLearnedWeights();
  DescribeGather();
  DescribeScatter();
  workspace_.Reserve(kernels_.UpdateWorkspaceBytes(lookup_));
}

void RoutedBatch::Upload(StreamHandle stream) {
  outgoing_.messages().Upload(stream);
  descriptors_.Upload(stream);
  if (!sequences_) return;
  bags_of_one_.Upload(stream);
  sequences_->Upload(stream);
}

void RoutedBatch::Exchange(Communicator& group, StreamHandle stream) {
  group.AllToAll({outgoing_.messages().device(), outgoing_.message_bytes()},
                 {received_.data(), received_bytes_}, stream);
}

void RoutedBatch::Sort(StreamHandle stream) {
  kernels_.SortIds(lookup_, workspace(), stream);
  if (sequences_) sequences_->Sort(stream);
}

void RoutedBatch::PlaceMessages(std::span<const int64_t> batch_sizes,
                                std::span<const std::span<const int64_t>> counts) {
  const int32_t first_slot = route_.first_slot[route_.rank];
  int64_t total = 0;
  for (int source = 0; source < route_.tiling.world_size; ++source) {
    if (source == route_.rank) continue;
    received_bytes_[source] = 0;
    for (const int32_t slot : route_.SlotsServing(source)) {
      received_bytes_[source] +=
          SlotBytes(route_.slots[slot], batch_sizes[source], counts[source][slot - first_slot]);
    }
    total += received_bytes_[source];
  }
  received_.Reserve(total);
  int64_t offset = 0;
  for (int source = 0; source < route_.tiling.world_size; ++source) {
    unread_[source] = received_.data(offset);
    offset += received_bytes_[source];
  }
  unread_[route_.rank] = outgoing_.own_message_on_device();
}

void RoutedBatch::CountUpToMostIds(std::span<const std::span<const int64_t>> counts) {
  int64_t most = 0;
  for (int source = 0; source < route_.tiling.world_size; ++source) {
    for (const int32_t slot : route_.SlotsServing(source)) {
      if (!route_.slots[slot].is_sequence()) continue;
      most = std::max(most, counts[source][slot - route_.first_slot[route_.rank]]);
    }
  }
  bags_of_one_.Resize((most + 1) * sizeof(int64_t));
  auto* offsets = bags_of_one_.host<int64_t>();
  std::iota(offsets, offsets + most + 1, int64_t{0});
}

void RoutedBatch::DescribeSegments(std::span<const int64_t> batch_sizes,
                                   std::span<const std::span<const int64_t>> counts) {
  auto* segment = descriptors_.host<Segment>(sections_.segments);
  int64_t bags_before = 0;
  int64_t ids_before = 0;
  for (const int32_t index : route_.SlotsOf(route_.rank)) {
    const Slot& slot = route_.slots[index];
    for (int source = 0; source < route_.tiling.world_size; ++source) {
      if (source != route_.rank && index >= route_.first_replicated_slot) continue;
      const int64_t id_count = counts[source][index - route_.first_slot[route_.rank]];
      const int64_t bags = slot.is_sequence() ? id_count : batch_sizes[source];
      SlotBags place = SlotBagsAt(unread_[source], slot, bags, id_count);
      if (slot.is_sequence()) place.offsets = bags_of_one_.device<int64_t>();
      unread_[source] += SlotBytes(slot, bags, id_count);
      const Block pooled = layout_.Served(source, index);
      *segment++ = {.offsets = place.offsets,
                    .ids = place.ids,
                    .weights = place.weights,
                    .bags = bags,
                    .id_count = id_count,
                    .bags_before = bags_before,
                    .ids_before = ids_before,
                    .pooled_offset = pooled.offset,
                    .pooled_stride = pooled.stride,
                    .tile = slot.local_tile,
                    .processor = slot.processor};
      bags_before += bags;
      ids_before += id_count;
    }
  }
  if (std::max(bags_before, ids_before) >= kMaxLookupSize) {
    throw std::runtime_error("one batch brings this worker " + std::to_string(ids_before) +
                             " ids in " + std::to_string(bags_before) +
                             " bags, and the limit is 2^31 of each. Lower train.batch_size.");
  }
}

// What arrived in the place of weights is the processors' input.
void RoutedBatch::PlaceLearnedWeights() {
  const std::span segments(descriptors_.host<Segment>(sections_.segments), sections_.segment_count);
  if (!segments.empty()) {
    learned_weights_.Reserve((segments.back().ids_before + segments.back().id_count) *
                             sizeof(float));
  }
  for (Segment& segment : segments) {
    if (segment.processor < 0) continue;
    segment.processor_inputs = segment.weights;
    segment.weights = learned_weights_.data<float>() + segment.ids_before;
  }
  processor_workspace_.Reserve(kernels_.ProcessorWorkspaceBytes(lookup_, processors_));
}

void RoutedBatch::DescribeGather() {
  auto* sum = descriptors_.host<BlockSum>(sections_.gather_sums);
  auto* sources = descriptors_.host<Block>(sections_.gather_sources);
  int32_t source_count = 0;
  for (const ColumnBand& band : route_.column_bands) {
    *sum++ = {.target = layout_.InMatrix(band.column),
              .first_source = source_count,
              .source_count = static_cast<int32_t>(band.slots.size()),
              .width = static_cast<int32_t>(band.width)};
    for (const int32_t slot : band.slots) {
      Block source = layout_.Returned(slot);
      source.offset += band.column - route_.slots[slot].column;
      sources[source_count++] = source;
    }
  }
}

void RoutedBatch::DescribeScatter() {
  auto* sums = descriptors_.host<BlockSum>(sections_.scatter_sums);
  auto* sources = descriptors_.host<Block>(sections_.scatter_sources);
  int32_t count = 0;
  for (int32_t index = 0; index < std::ssize(route_.slots); ++index) {
    const Slot& slot = route_.slots[index];
    if (!slot.is_gathered()) continue;
    sums[count] = {.target = layout_.Returned(index),
                   .first_source = count,
                   .source_count = 1,
                   .width = static_cast<int32_t>(slot.tile.width())};
    sources[count++] = layout_.InMatrix(slot.column);
  }
}

}  // namespace tessera
