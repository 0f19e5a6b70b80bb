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

Placement PlaceTiles(const Route& route, OptimizerKind optimizer) {
  Placement placement;
  BufferLayout layout;
  for (const auto& [table, tile] : route.local_tiles) {
    const int64_t row_bytes = tile.width() * SizeOf(route.tiling.tables[table].dtype);
    const StateWidths state = StateWidthsOf(optimizer, tile.width());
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

int64_t LocalTables::BytesFor(const Route& route, OptimizerKind optimizer) {
  return PlaceTiles(route, optimizer).bytes;
}

LocalTables::LocalTables(Device& device, const Route& route, OptimizerKind optimizer, uint64_t seed)
    : device_(device),
      route_(route),
      optimizer_(optimizer),
      tile_count_(route.local_tiles.size()),
      memory_(device, BytesFor(route, optimizer)),
      views_(device, tile_count_ * sizeof(TileView)) {
  const Placement placement = PlaceTiles(route, optimizer);
  replicated_gradients_ = {memory_.data<float>(placement.gradients_begin),
                           memory_.data<float>(placement.bytes)};
  int64_t rows_before = 0;
  for (size_t index = 0; index < tile_count_; ++index) {
    const TiledTable& table = route.tiling.tables[route.local_tiles[index].table];
    const Tile& tile = route.local_tiles[index].tile;
    const TilePlace& place = placement.tiles[index];
    const StateWidths state = StateWidthsOf(optimizer, tile.width());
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
        .dtype = table.dtype};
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
    const int64_t table_rows = route_.tiling.tables[route_.local_tiles[index].table].rows;
    const auto bound = static_cast<float>(1 / std::sqrt(static_cast<double>(table_rows)));
    device_.kernels().InitializeTile(tiles().host[index], optimizer_, bound, stream);
  }
}

}  // namespace tessera
