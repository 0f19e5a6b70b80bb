#include "pipeline/embedding/row_set.h"

#include <algorithm>

namespace tessera {

RowSet::RowSet(Device& device, Mirrored<TileView> tiles)
    : device_(device),
      tiles_(tiles),
      bytes_(device.kernels().RowSetBytes(tiles)),
      bits_(device, bytes_),
      counts_(device, tiles.size * sizeof(int64_t)),
      lists_(device),
      rows_(device) {}

void RowSet::Initialize(StreamHandle stream) {
  device_.Zero(bits_.data(), bytes_, stream);
}

void RowSet::Clear(StreamHandle stream) {
  device_.kernels().ClearRows(tiles_, bits_.data(), stream);
}

void RowSet::CopyFrom(const RowSet& other, StreamHandle stream) {
  device_.Copy(other.bits_.data(), bits_.data(), bytes_, stream);
}

void RowSet::AddLookup(const Lookup& lookup, StreamHandle stream) {
  device_.kernels().AddLookupRows(lookup, bits_.data(), stream);
}

void RowSet::AddLists(const std::vector<RowList>& lists, Stream& stream) {
  const Mirrored<RowList> staged = Stage(lists);
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    lists_.Upload(handle);
    device_.kernels().AddRows(tiles_, staged, bits_.data(), handle);
  });
}

void RowSet::AddStaged(Mirrored<RowList> lists, StreamHandle stream) {
  device_.kernels().AddRows(tiles_, lists, bits_.data(), stream);
}

void RowSet::AddRows(int32_t tile, std::span<const int64_t> rows, Stream& stream) {
  if (rows.empty()) return;
  rows_.Reserve(rows.size_bytes());
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    device_.Copy(rows.data(), rows_.data(), rows.size_bytes(), handle);
  });
  AddLists({{.rows = rows_.data<int64_t>(), .count = std::ssize(rows), .tile = tile}}, stream);
}

std::vector<int64_t> RowSet::Count(Stream& stream) {
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    device_.kernels().CountRows(tiles_, bits_.data(), counts_.device<int64_t>(), handle);
    counts_.Download(handle);
  });
  return {counts_.host<int64_t>(), counts_.host<int64_t>() + tiles_.size};
}

void RowSet::FillLists(const std::vector<RowList>& lists, Stream& stream) {
  const Mirrored<RowList> staged = Stage(lists);
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    lists_.Upload(handle);
    device_.kernels().ListRows(tiles_, staged, bits_.data(), handle);
  });
}

std::vector<int64_t> RowSet::RowsOf(int32_t tile, int64_t count, Stream& stream) {
  if (count == 0) return {};
  if (!device_.IsDiscrete()) {
    std::vector<int64_t> rows(count);
    FillLists({{.rows = rows.data(), .count = count, .tile = tile}}, stream);
    return rows;
  }
  rows_.Reserve(count * sizeof(int64_t));
  const RowList list = {.rows = rows_.data<int64_t>(), .count = count, .tile = tile};
  FillLists({list}, stream);
  return DownloadRows(list, device_, stream);
}

Mirrored<RowList> RowSet::Stage(const std::vector<RowList>& lists) {
  lists_.Resize(lists.size() * sizeof(RowList));
  std::ranges::copy(lists, lists_.host<RowList>());
  return lists_.mirrored<RowList>(0, lists.size());
}

std::vector<int64_t> DownloadRows(const RowList& list, Device& device, Stream& stream) {
  std::vector<int64_t> rows(list.count);
  RunAndWait(device, stream, [&](StreamHandle handle) {
    device.Copy(list.rows, rows.data(), rows.size() * sizeof(int64_t), handle);
  });
  return rows;
}

}  // namespace tessera
