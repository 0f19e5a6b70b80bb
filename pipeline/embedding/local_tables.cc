#include "pipeline/embedding/local_tables.h"

#include <cmath>
#include <vector>

#include "kernels/random.h"

namespace tessera {
namespace {

// Offsets in bytes.
struct TilePlace {
  int64_t weights = 0;
  int64_t first_state = 0;
  int64_t second_state = 0;
  int64_t gradient = 0;
};

struct Placement {
  std::vector<TilePlace> tiles;
  int64_t gradients_begin = 0;
  int64_t bytes = 0;
};

Placement PlaceTiles(const Route& route) {
  Placement placement;
  BufferLayout layout;
  for (const auto& [table, tile] : route.local_tiles) {
    const TiledTable& whole = route.tiling.tables[table];
    const int64_t row_bytes = tile.width() * SizeOf(whole.dtype);
    const StateWidths state = StateWidthsOf(whole.optimizer.kind, tile.width());
    placement.tiles.push_back({.weights = layout.Add<std::byte>(tile.rows() * row_bytes),
                               .first_state = layout.Add<float>(tile.rows() * state.first),
                               .second_state = layout.Add<float>(tile.rows() * state.second)});
  }
  placement.gradients_begin = layout.bytes();
  for (size_t index = 0; index < route.local_tiles.size(); ++index) {
    const auto& [table, tile] = route.local_tiles[index];
    if (!route.tiling.tables[table].replicated) continue;
    placement.tiles[index].gradient = layout.Add<float>(tile.rows() * (tile.width() + 1));
  }
  placement.bytes = layout.bytes();
  return placement;
}

}  // namespace

int64_t LocalTables::BytesFor(const Route& route) {
  return PlaceTiles(route).bytes;
}

LocalTables::LocalTables(Device& device, const Route& route, uint64_t seed)
    : device_(device),
      route_(route),
      tile_count_(route.local_tiles.size()),
      memory_(device, BytesFor(route)),
      views_(device, tile_count_ * sizeof(TileView)) {
  const Placement placement = PlaceTiles(route);
  replicated_gradients_ = {memory_.data<float>(placement.gradients_begin),
                           memory_.data<float>(placement.bytes)};
  int64_t rows_before = 0;
  for (size_t index = 0; index < tile_count_; ++index) {
    const TiledTable& table = route.tiling.tables[route.local_tiles[index].table];
    const Tile& tile = route.local_tiles[index].tile;
    const TilePlace& place = placement.tiles[index];
    const StateWidths state = StateWidthsOf(table.optimizer.kind, tile.width());
    views_.host<TileView>()[index] = {
        .weights = memory_.data(place.weights),
        .first_state = state.first > 0 ? memory_.data<float>(place.first_state) : nullptr,
        .second_state = state.second > 0 ? memory_.data<float>(place.second_state) : nullptr,
        .gradient = table.replicated ? memory_.data<float>(place.gradient) : nullptr,
        .rows = tile.rows(),
        .rows_before = rows_before,
        .first_row = tile.row_begin,
        .table_key = KeyOf(seed, table.name),
        .first_column = static_cast<int32_t>(tile.column_begin),
        .width = static_cast<int32_t>(tile.width()),
        .dtype = table.dtype,
        .optimizer = table.optimizer};
    rows_before += tile.rows();
  }
}

void LocalTables::Initialize(StreamHandle stream) {
  views_.Upload(stream);
  // The gaps between gradients are reduced too.
  device_.Zero(replicated_gradients_.data(), replicated_gradients_.size_bytes(), stream);
}

void LocalTables::Draw(StreamHandle stream) {
  for (size_t index = 0; index < tile_count_; ++index) {
    device_.kernels().InitializeTile(tiles().host[index], BoundOf(index), stream);
  }
}

void LocalTables::DrawRows(Mirrored<RowList> lists, StreamHandle stream) {
  std::vector<float> bounds;
  bounds.reserve(lists.size);
  for (const RowList& list : std::span(lists.host, lists.size)) {
    bounds.push_back(BoundOf(list.tile));
  }
  device_.kernels().InitializeRows(tiles(), lists, bounds, stream);
}

float LocalTables::BoundOf(size_t tile) const {
  const int64_t table_rows = route_.tiling.tables[route_.local_tiles[tile].table].rows;
  return static_cast<float>(1 / std::sqrt(static_cast<double>(table_rows)));
}

}  // namespace tessera
