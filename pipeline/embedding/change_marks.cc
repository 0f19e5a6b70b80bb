#include "pipeline/embedding/change_marks.h"

namespace tessera {

ChangeMarks::ChangeMarks(Device& device, Mirrored<TileView> tiles)
    : device_(device), tiles_(tiles), is_whole_(tiles.size, true) {}

void ChangeMarks::NoteUpdate(const Lookup& lookup, StreamHandle stream) {
  if (rows_) rows_->AddLookup(lookup, stream);
}

void ChangeMarks::NoteRows(Mirrored<RowList> lists, StreamHandle stream) {
  if (rows_) rows_->AddStaged(lists, stream);
}

void ChangeMarks::NoteLists(const std::vector<RowList>& lists, Stream& stream) {
  if (!rows_) return;
  std::vector<RowList> listed;
  for (const RowList& list : lists) {
    if (list.rows == nullptr) {
      is_whole_[list.tile] = true;
    } else {
      listed.push_back(list);
    }
  }
  if (!listed.empty()) rows_->AddLists(listed, stream);
}

const std::vector<RowSelection>& ChangeMarks::Take(int64_t most_list_bytes, Stream& stream) {
  if (!rows_) {
    RunAndWait(device_, stream,
               [this](StreamHandle handle) { rows_.emplace(device_, tiles_).Initialize(handle); });
  }
  for (int32_t tile = 0; tile < std::ssize(taken_); ++tile) {
    if (taken_[tile].is_whole) is_whole_[tile] = true;
    rows_->AddRows(tile, taken_[tile].rows, stream);
  }

  const std::vector<int64_t> counts = rows_->Count(stream);
  taken_.assign(tiles_.size, {});
  for (int32_t tile = 0; tile < tiles_.size; ++tile) {
    const TileView& view = tiles_.host[tile];
    const bool is_replicated = view.gradient != nullptr;
    const int64_t list_bytes = counts[tile] * static_cast<int64_t>(sizeof(int64_t));
    taken_[tile].is_whole = is_whole_[tile] || is_replicated || 2 * counts[tile] > view.rows ||
                            list_bytes > most_list_bytes;
    if (taken_[tile].is_whole) continue;
    try {
      taken_[tile].rows = rows_->RowsOf(tile, counts[tile], stream);
      most_list_bytes -= list_bytes;
    } catch (const OutOfMemory&) {
      taken_[tile].is_whole = true;
    }
  }
  is_whole_.assign(tiles_.size, false);
  stream.Run([this](StreamHandle handle) { rows_->Clear(handle); });
  return taken_;
}

}  // namespace tessera
