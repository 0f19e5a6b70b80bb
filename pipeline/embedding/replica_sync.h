#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "pipeline/device/buffer.h"
#include "pipeline/embedding/local_tables.h"
#include "pipeline/embedding/row_union.h"

namespace tessera {

// One rank's part in the syncs so far.
struct SyncStats {
  int64_t syncs = 0;
  int64_t rows = 0;
  int64_t bytes = 0;
  double seconds = 0;
  // Of the weights in the last sync.
  double squared_drift = 0;
  double squared_average = 0;
};

// Averages this rank's tiles with their copies in the other replicas. Only rows that some replica
// has touched since the last sync can differ, so only those move.
//
// All peers make the same calls. Those that take a Stream wait for it, since how much there is to
// move is known only on the device.
class ReplicaSync {
 public:
  ReplicaSync(Device& device, const LocalTables& tables, ReplicaPeers peers);

  // Comes before any other use.
  void Initialize(StreamHandle stream);
  // Goes with every update.
  void NoteUpdate(const Lookup& lookup, StreamHandle stream);

  // Averages weights and optimizer state. `step` keys the rounding of half tables. Returns the
  // rows, as RowUnion::Find does.
  std::vector<RowList> Sync(int64_t step, Stream& stream);

  // Calls `look` while the tiles hold the average of the replicas' weights, and then puts back
  // every bit. Meanwhile the rows that differ wait in the host's memory.
  void WithAverage(int64_t step, Stream& stream, const std::function<void()>& look);

  // For each tile, rows outside which all replicas are equal.
  std::vector<RowSelection> FindDifferences(Stream& stream);

  // What a checkpoint keeps: the rows that this replica has updated since the last sync, and the
  // sums so far.
  RowSet& touched() { return touched_; }
  SyncStats& stats() { return stats_; }

 private:
  // As much as passes through the packed buffer at once.
  struct Portion {
    std::vector<RowList> lists;
    int64_t floats = 0;
  };

  // As RowUnion::Find, but the next sync is none the wiser.
  std::vector<RowList> PeekAtUnion(bool with_state, Stream& stream);
  std::vector<Portion> Divide(const std::vector<RowList>& lists, bool with_state) const;
  PackedRows Stage(const Portion& portion, bool with_state);
  // Copies the rows' own values to `kept` first, unless it is null.
  void Average(const Portion& portion, bool with_state, int64_t step, float* kept, Stream& stream);
  void Restore(const Portion& portion, const float* kept, Stream& stream);

  Device& device_;
  Mirrored<TileView> tiles_;
  ReplicaPeers peers_;
  RowUnion union_;
  RowSet touched_;
  RowSet touched_copy_;
  StagedBuffer lists_;
  Buffer packed_;
  Buffer workspace_;
  StagedBuffer squares_;
  SyncStats stats_;
};

}  // namespace tessera
