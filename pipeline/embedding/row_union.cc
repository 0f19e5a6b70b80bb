#include "pipeline/embedding/row_union.h"

#include <algorithm>

namespace tessera {
namespace {

constexpr int64_t kIdBytes = sizeof(int64_t);

int64_t TotalOf(const std::vector<int32_t>& tiles, const std::vector<int64_t>& counts) {
  int64_t total = 0;
  for (const int32_t tile : tiles) {
    total += counts[tile];
  }
  return total;
}

// Appends a list for each of `tiles`, one after another from `rows` on, and returns their end.
int64_t* PlaceLists(const std::vector<int32_t>& tiles, const std::vector<int64_t>& counts,
                    int64_t* rows, std::vector<RowList>& lists) {
  for (const int32_t tile : tiles) {
    lists.push_back({.rows = rows, .count = counts[tile], .tile = tile});
    rows += counts[tile];
  }
  return rows;
}

}  // namespace

RowUnion::RowUnion(Device& device, Mirrored<TileView> tiles, ReplicaPeers peers)
    : device_(device),
      tiles_(tiles),
      peers_(peers),
      sent_(device),
      received_(device),
      union_(device) {}

std::vector<RowList> RowUnion::Find(RowSet& row_set, bool with_state, Stream& stream) {
  const std::vector<Counts> counts = ShareCounts(row_set.Count(stream));
  std::vector<RowList> lists;
  std::vector<int32_t> listed;
  for (int32_t index = 0; index < tiles_.size; ++index) {
    const TileView& tile = tiles_.host[index];
    int64_t most = 0;
    int64_t all = 0;
    for (const Counts& peer : counts) {
      most = std::max(most, peer[index]);
      all += peer[index];
    }
    // The union has at least `most` rows, so the lists cannot save more than the rest.
    const StateWidths state = StateWidthsOf(PackedOptimizer(tile, with_state), tile.width);
    const int64_t row_bytes = (tile.width + state.first + state.second) * SizeOf(Dtype::kFp32);
    if (all * kIdBytes >= (tile.rows - most) * row_bytes) {
      lists.push_back({.count = tile.rows, .tile = index});
    } else if (all > 0) {
      listed.push_back(index);
    }
  }
  sent_bytes_ = TotalOf(listed, counts[peers_.host->rank()]) * kIdBytes;
  if (listed.empty()) return lists;

  ShareRows(listed, counts, row_set, stream);
  const Counts united = row_set.Count(stream);
  union_.Reserve(TotalOf(listed, united) * kIdBytes);
  std::vector<RowList> found;
  PlaceLists(listed, united, union_.data<int64_t>(), found);
  row_set.FillLists(found, stream);
  lists.insert(lists.end(), found.begin(), found.end());
  return lists;
}

std::vector<RowUnion::Counts> RowUnion::ShareCounts(const Counts& own) {
  const int peers = peers_.host->size();
  Counts sent;
  for (int peer = 0; peer < peers; ++peer) {
    sent.insert(sent.end(), own.begin(), own.end());
  }
  Counts received(sent.size());
  const std::vector<int64_t> bytes(peers, own.size() * sizeof(int64_t));
  peers_.host->AllToAll({sent.data(), bytes}, {received.data(), bytes}, nullptr);
  std::vector<Counts> counts;
  for (int peer = 0; peer < peers; ++peer) {
    const auto first = received.begin() + peer * std::ssize(own);
    counts.emplace_back(first, first + std::ssize(own));
  }
  return counts;
}

void RowUnion::ShareRows(const std::vector<int32_t>& tiles, const std::vector<Counts>& counts,
                         RowSet& row_set, Stream& stream) {
  const int own = peers_.device->rank();
  const int peers = peers_.device->size();
  std::vector<int64_t> sent_bytes(peers);
  std::vector<int64_t> received_bytes(peers);
  int64_t all_received_bytes = 0;
  for (int peer = 0; peer < peers; ++peer) {
    if (peer == own) continue;
    sent_bytes[peer] = sent_bytes_;
    received_bytes[peer] = TotalOf(tiles, counts[peer]) * kIdBytes;
    all_received_bytes += received_bytes[peer];
  }
  sent_.Reserve(sent_bytes_ * (peers - 1));
  received_.Reserve(all_received_bytes);

  std::vector<RowList> leaving;
  PlaceLists(tiles, counts[own], sent_.data<int64_t>(), leaving);
  row_set.FillLists(leaving, stream);
  std::vector<RowList> arriving;
  auto* next = received_.data<int64_t>();
  for (int peer = 0; peer < peers; ++peer) {
    if (peer != own) next = PlaceLists(tiles, counts[peer], next, arriving);
  }
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    for (int copy = 1; copy < peers - 1; ++copy) {
      device_.Copy(sent_.data(), sent_.data(copy * sent_bytes_), sent_bytes_, handle);
    }
    peers_.device->AllToAll({sent_.data(), sent_bytes}, {received_.data(), received_bytes}, handle);
  });
  row_set.AddLists(arriving, stream);
}

}  // namespace tessera
