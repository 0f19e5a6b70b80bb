#pragma once

#include <optional>
#include <vector>

#include "pipeline/embedding/row_set.h"

namespace tessera {

// Which rows of a rank's tiles differ from the last committed checkpoint. Until the first snapshot
// all do, and the step path marks nothing. Methods that take a Stream wait for it.
class ChangeMarks {
 public:
  ChangeMarks(Device& device, Mirrored<TileView> tiles);

  void NoteUpdate(const Lookup& lookup, StreamHandle stream);
  void NoteRows(Mirrored<RowList> lists, StreamHandle stream);
  // The lists' rows are in device memory, and a list without rows is a whole tile.
  void NoteLists(const std::vector<RowList>& lists, Stream& stream);

  // For a snapshot: the changes of each tile, which are valid until the next call. A tile is
  // whole if it is replicated or has mostly changed, and where the lists would take more than
  // `most_list_bytes`. They count as changes again next time unless Commit comes between.
  const std::vector<RowSelection>& Take(int64_t most_list_bytes, Stream& stream);
  void Commit() { taken_.clear(); }

 private:
  Device& device_;
  Mirrored<TileView> tiles_;
  std::optional<RowSet> rows_;
  std::vector<bool> is_whole_;
  std::vector<RowSelection> taken_;
};

}  // namespace tessera
