#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/device/buffer.h"

namespace tessera {

// Some rows of one tile, on the host.
struct RowSelection {
  bool is_whole = false;
  std::vector<int64_t> rows;  // Rising. Empty if `is_whole`.
};

// A set of the rows of some tiles, in device memory. Methods that take a Stream wait for it.
class RowSet {
 public:
  // Empty once Initialize has run.
  RowSet(Device& device, Mirrored<TileView> tiles);

  void Initialize(StreamHandle stream);
  void Clear(StreamHandle stream);
  void CopyFrom(const RowSet& other, StreamHandle stream);
  // The rows that the lookup's update changes.
  void AddLookup(const Lookup& lookup, StreamHandle stream);
  // The lists' rows are in device memory.
  void AddLists(const std::vector<RowList>& lists, Stream& stream);
  // The same without waiting, for lists whose descriptors are on the device already.
  void AddStaged(Mirrored<RowList> lists, StreamHandle stream);
  void AddRows(int32_t tile, std::span<const int64_t> rows, Stream& stream);

  // For each tile.
  std::vector<int64_t> Count(Stream& stream);
  // These two need what Count said since the last change. The first writes to device memory.
  void FillLists(const std::vector<RowList>& lists, Stream& stream);
  std::vector<int64_t> RowsOf(int32_t tile, int64_t count, Stream& stream);

 private:
  // Valid until the next call.
  Mirrored<RowList> Stage(const std::vector<RowList>& lists);

  Device& device_;
  Mirrored<TileView> tiles_;
  size_t bytes_;
  Buffer bits_;
  StagedBuffer counts_;
  StagedBuffer lists_;
  Buffer rows_;
};

// Copies a list's rows, which it has, from device memory.
std::vector<int64_t> DownloadRows(const RowList& list, Device& device, Stream& stream);

}  // namespace tessera
