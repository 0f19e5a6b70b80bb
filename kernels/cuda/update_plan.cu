#include "kernels/cuda/update_plan.cuh"

#include <stdexcept>
#include <string>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace tessera::gpu {
namespace {

int64_t NodeCount(uint32_t terms) {
  int64_t nodes = 0;
  while ((terms >>= kFanInBits) > 0) {
    nodes += terms;
  }
  return nodes;
}

RadixSort SortOf(int64_t ids, int64_t rows) {
  const int position_bits = BitsFor(ids);
  const int key_bits = position_bits + BitsFor(rows);
  if (key_bits > 64) {
    throw std::length_error("A GPU cannot sort " + std::to_string(ids) + " ids into " +
                            std::to_string(rows) + " rows. Use a smaller batch or more workers.");
  }
  return {static_cast<int32_t>(ids), position_bits, key_bits};
}

}  // namespace

RowShape RowShapeOf(const TileView& tile, bool gradients_packable) {
  const bool packed = gradients_packable && Packable(tile.width, tile.weights, tile.first_state,
                                                     tile.second_state, tile.gradient);
  return {static_cast<uint8_t>(LanesFor(packed ? tile.width / kPackFloats : tile.width)), packed};
}

UpdatePlan::UpdatePlan(const Lookup& lookup) {
  int64_t ids = 0;
  int64_t rows = 0;
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    const Segment& segment = lookup.segments.host[index];
    if (segment.id_count == 0) continue;
    const TileView& tile = lookup.tiles.host[segment.tile];
    if (tiles_.empty() || tiles_.back().tile != segment.tile) {
      tiles_.push_back({.tile = segment.tile,
                        .first_term = static_cast<uint32_t>(segment.ids_before),
                        .shape = {.packed = true}});
    }
    TilePlan& plan = tiles_.back();
    plan.term_count += static_cast<uint32_t>(segment.id_count);
    plan.shape = RowShapeOf(
        tile, plan.shape.packed && Packable(segment.pooled_offset, segment.pooled_stride));
    ids = segment.ids_before + segment.id_count;
    rows = tile.rows_before + tile.rows;
  }
  if (tiles_.empty()) return;
  sort_ = SortOf(ids, rows);

  int64_t node_floats = 0;
  for (TilePlan& plan : tiles_) {
    const int32_t width = lookup.tiles.host[plan.tile].width;
    plan.first_node_float = node_floats;
    node_floats += CeilDiv(NodeCount(plan.term_count) * width, kPackFloats) * kPackFloats;
  }
  run_counts_ = Reserve(lookup.tiles.size * sizeof(uint32_t));
  runs_ = Reserve(ids * sizeof(Run));
  terms_ = Reserve(ids * sizeof(Term));
  nodes_ = Reserve(node_floats * sizeof(float));
  unsorted_terms_ = Reserve(ids * sizeof(Term));
  keys_ = Reserve(ids * sizeof(uint64_t));
  spare_keys_ = Reserve(ids * sizeof(uint64_t));
}

size_t UpdatePlan::WorkspaceBytes() const {
  return tiles_.empty() ? 0 : reserved_ + sort_.ScratchBytes();
}

UpdateArrays UpdatePlan::ArraysIn(void* workspace) const {
  auto* bytes = static_cast<std::byte*>(workspace);
  return {.run_counts = reinterpret_cast<uint32_t*>(bytes + run_counts_),
          .runs = reinterpret_cast<Run*>(bytes + runs_),
          .terms = reinterpret_cast<Term*>(bytes + terms_),
          .nodes = reinterpret_cast<float*>(bytes + nodes_),
          .unsorted_terms = reinterpret_cast<Term*>(bytes + unsorted_terms_),
          .keys = reinterpret_cast<uint64_t*>(bytes + keys_),
          .spare_keys = reinterpret_cast<uint64_t*>(bytes + spare_keys_),
          .sort_scratch = bytes + reserved_};
}

size_t UpdatePlan::Reserve(size_t bytes) {
  const size_t offset = reserved_;
  reserved_ += AlignedBytes(bytes);
  return offset;
}

}  // namespace tessera::gpu
