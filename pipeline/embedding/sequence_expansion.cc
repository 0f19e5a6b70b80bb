#include "pipeline/embedding/sequence_expansion.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace tessera {
namespace {

int64_t PositionsOf(const Route& route) {
  int64_t positions = 0;
  for (const SequenceTable& table : route.sequence_tables) {
    positions += table.positions;
  }
  return positions;
}

}  // namespace

SequenceExpansion::SequenceExpansion(Device& device, const Route& route)
    : kernels_(device.kernels()),
      route_(route),
      rows_(device),
      tiles_(device, route.sequence_tables.size() * sizeof(TileView)),
      segments_(device, PositionsOf(route) * sizeof(Segment)),
      occurrences_(device),
      workspace_(device),
      lookup_{tiles_.mirrored<TileView>(0, route.sequence_tables.size()),
              segments_.mirrored<Segment>(0, PositionsOf(route))} {}

void SequenceExpansion::Describe(std::span<const DistinctIds> tables, const PooledLayout& layout,
                                 int64_t samples) {
  if (lookup_.segments.size * samples >= kMaxLookupSize) {
    throw std::runtime_error("one batch's sequences have " +
                             std::to_string(lookup_.segments.size * samples) +
                             " positions on this worker, and the limit is 2^31. Lower "
                             "train.batch_size, or truncate them further.");
  }
  PlaceTables(tables);
  DescribePieces(tables, layout);
  DescribePositions(tables, layout, samples);
  workspace_.Reserve(kernels_.UpdateWorkspaceBytes(lookup_));
}

void SequenceExpansion::Upload(StreamHandle stream) {
  tiles_.Upload(stream);
  segments_.Upload(stream);
  occurrences_.Upload(stream);
}

void SequenceExpansion::Sort(StreamHandle stream) {
  kernels_.SortIds(lookup_, workspace_.data(), stream);
}

void SequenceExpansion::Expand(float* pooled, StreamHandle stream) const {
  for (const Piece& piece : pieces_) {
    kernels_.CopyMatrix(piece.In(pooled), piece.in_table, /*accumulate=*/false, stream);
  }
  kernels_.Pool(lookup_, pooled, stream);
}

// UpdateRows overwrites the gradient of a row that occurs, and all do. So nothing is zeroed first.
void SequenceExpansion::SumGradients(float* gradients, StreamHandle stream) const {
  const std::array<OptimizerStep, 1> never_applied = {};
  kernels_.UpdateRows(lookup_, workspace_.data(), gradients, never_applied, stream);
  for (const Piece& piece : pieces_) {
    kernels_.CopyMatrix(piece.in_table, piece.In(gradients), /*accumulate=*/false, stream);
  }
}

void SequenceExpansion::PlaceTables(std::span<const DistinctIds> tables) {
  const std::span tiles(tiles_.host<TileView>(), tables.size());
  // A replicated tile's marks follow its gradients.
  const auto floats_of = [](const TileView& tile) { return tile.rows * (tile.width + 1); };
  BufferLayout all;
  int64_t rows_before = 0;
  for (size_t index = 0; index < tiles.size(); ++index) {
    tiles[index] = {.rows = std::ssize(tables[index].ids()),
                    .rows_before = rows_before,
                    .width = route_.tiling.tables[route_.sequence_tables[index].table].dim};
    rows_before += tiles[index].rows;
    all.Add<float>(floats_of(tiles[index]));
  }
  rows_.Reserve(all.bytes());
  BufferLayout placed;
  for (TileView& tile : tiles) {
    tile.gradient = rows_.data<float>(placed.Add<float>(floats_of(tile)));
    tile.weights = tile.gradient;
  }
}

void SequenceExpansion::DescribePieces(std::span<const DistinctIds> tables,
                                       const PooledLayout& layout) {
  pieces_.clear();
  for (int32_t index = 0; index < std::ssize(route_.slots); ++index) {
    const Slot& slot = route_.slots[index];
    if (!slot.is_sequence()) continue;
    const IdRange range = tables[slot.sequence_table].RangeOf(slot.tile);
    if (range.count == 0) continue;
    const TileView& table = lookup_.tiles.host[slot.sequence_table];
    float* corner = table.gradient + range.first * table.width + slot.tile.column_begin;
    pieces_.push_back(
        {layout.Returned(index), {corner, range.count, slot.tile.width(), table.width}});
  }
}

void SequenceExpansion::DescribePositions(std::span<const DistinctIds> tables,
                                          const PooledLayout& layout, int64_t samples) {
  size_t bytes = 0;
  for (const DistinctIds& table : tables) {
    bytes += table.offsets().size_bytes() + table.places().size_bytes();
  }
  occurrences_.Resize(bytes);
  auto* written = occurrences_.host<int64_t>();
  const auto append = [&](std::span<const int64_t> values) {
    const int64_t* on_device =
        occurrences_.device<int64_t>() + (written - occurrences_.host<int64_t>());
    written = std::ranges::copy(values, written).out;
    return on_device;
  };

  auto* segment = segments_.host<Segment>();
  Segment next = {.bags = samples, .pooled_stride = layout.InMatrix(0).stride};
  for (next.tile = 0; next.tile < std::ssize(tables); ++next.tile) {
    std::span<const int64_t> offsets = tables[next.tile].offsets();
    next.offsets = append(offsets);
    next.ids = append(tables[next.tile].places());
    for (const int32_t feature : route_.sequence_tables[next.tile].features) {
      next.pooled_offset = layout.InMatrix(route_.feature_columns[feature]).offset;
      for (int32_t left = route_.tiling.features[feature].max_length; left > 0; --left) {
        next.id_count = offsets[samples];
        *segment++ = next;
        offsets = offsets.subspan(samples + 1);
        next.offsets += samples + 1;
        next.ids += next.id_count;
        next.bags_before += samples;
        next.ids_before += next.id_count;
        next.pooled_offset += lookup_.tiles.host[next.tile].width;
      }
    }
  }
}

}  // namespace tessera
