#include "pipeline/keyed/row_resets.h"

#include <algorithm>

namespace tessera {

void RowResets::Fill(const std::map<int32_t, std::vector<int64_t>>& reused_rows) {
  struct TileRows {
    int32_t tile = 0;
    std::span<const int64_t> rows;  // Of the table.
    int64_t offset = 0;
  };
  std::vector<TileRows> lists;
  BufferLayout layout;
  layout.Add<RowList>(std::ssize(tiles_));
  for (int32_t index = 0; index < std::ssize(tiles_); ++index) {
    const auto reused = reused_rows.find(tiles_[index].table);
    if (reused == reused_rows.end()) continue;
    const Tile& tile = tiles_[index].tile;
    const std::span<const int64_t> rows(std::ranges::lower_bound(reused->second, tile.row_begin),
                                        std::ranges::lower_bound(reused->second, tile.row_end));
    if (!rows.empty()) lists.push_back({index, rows, layout.Add<int64_t>(std::ssize(rows))});
  }
  list_count_ = lists.size();
  if (lists.empty()) return;

  memory_.Resize(layout.bytes());
  auto* staged = memory_.host<RowList>();
  for (const auto& [tile, rows, offset] : lists) {
    *staged++ = {.rows = memory_.device<int64_t>(offset), .count = std::ssize(rows), .tile = tile};
    const int64_t first_row = tiles_[tile].tile.row_begin;
    std::ranges::transform(rows, memory_.host<int64_t>(offset),
                           [first_row](int64_t row) { return row - first_row; });
  }
}

void RowResets::Apply(LocalTables& tables, ChangeMarks& changes, StreamHandle stream) {
  if (list_count_ == 0) return;
  memory_.Upload(stream);
  const Mirrored<RowList> lists = memory_.mirrored<RowList>(0, list_count_);
  tables.DrawRows(lists, stream);
  changes.NoteRows(lists, stream);
}

}  // namespace tessera
