#pragma once

#include <cstdint>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/device/buffer.h"
#include "pipeline/embedding/row_set.h"

namespace tessera {

// The ranks that hold the same tiles, one from each replica.
struct ReplicaPeers {
  Communicator* host = nullptr;
  Communicator* device = nullptr;
};

// Finds the rows that any replica has in its row set. Ids stay on the device, and the host only
// learns how many there are.
class RowUnion {
 public:
  RowUnion(Device& device, Mirrored<TileView> tiles, ReplicaPeers peers);

  // All peers call it, and get the same lists, which are valid until the next call. A tile is
  // listed whole where that moves fewer bytes, if a row takes its weights and perhaps its state.
  // It waits for `stream`, and adds the peers' rows to `row_set`.
  std::vector<RowList> Find(RowSet& row_set, bool with_state, Stream& stream);

  // What the last call sent to each peer.
  int64_t sent_bytes() const { return sent_bytes_; }

 private:
  using Counts = std::vector<int64_t>;  // For each tile.

  std::vector<Counts> ShareCounts(const Counts& own);
  void ShareRows(const std::vector<int32_t>& tiles, const std::vector<Counts>& counts,
                 RowSet& row_set, Stream& stream);

  Device& device_;
  Mirrored<TileView> tiles_;
  ReplicaPeers peers_;
  Buffer sent_;
  Buffer received_;
  Buffer union_;
  int64_t sent_bytes_ = 0;
};

}  // namespace tessera
