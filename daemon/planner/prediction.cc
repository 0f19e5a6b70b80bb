#include "daemon/planner/prediction.h"

#include <algorithm>
#include <limits>

namespace tessera {

double Prediction::SlowestSeconds() const {
  double slowest = 0;
  for (const StepTime& time : times) {
    slowest = std::max(slowest, time.Sum());
  }
  return slowest;
}

Prediction Predict(const Workload& job, const ReplicaGrid& grid, std::span<const TableCut> cuts) {
  Prediction prediction;
  prediction.times.resize(grid.places());
  prediction.bytes.resize(grid.places());
  const bool has_copies = std::ranges::count(cuts, Cut::kDataParallel, &TableCut::cut) > 0;
  StepTime common_time = FixedTime(job, grid, has_copies);
  RankBytes common_bytes = FixedBytes(job, grid);
  for (size_t index = 0; index < cuts.size(); ++index) {
    const TableLoad& table = job.tables[index];
    if (cuts[index].cut == Cut::kDataParallel) {
      common_time += TimeOfCopy(job, grid, table);
      common_bytes += BytesOfCopy(job, grid, table);
    }
    ForEachTile(table, cuts[index], [&](const TileLoad& tile) {
      if (tile.rows() == 0) return;
      const Charge<StepTime> time = TimeOfTile(job, grid, tile);
      const Charge<RankBytes> bytes = BytesOfTile(job, grid, tile);
      common_time += time.everyone;
      common_bytes += bytes.everyone;
      prediction.times[tile.place] += time.owner;
      prediction.bytes[tile.place] += bytes.owner;
    });
  }
  for (int place = 0; place < grid.places(); ++place) {
    prediction.times[place] += common_time;
    prediction.bytes[place] += common_bytes;
  }

  for (const MemoryBudget& memory : grid.hardware().memories) {
    double needed = -BytesCountedTwice(memory);
    for (const int rank : memory.ranks) {
      needed += prediction.bytes[grid.PlaceOf(rank)].in(memory.is_gpu).Sum();
    }
    prediction.needed_bytes.push_back(needed);
  }
  return prediction;
}

int64_t SpareHostBytesPerRank(const Hardware& hardware, const Prediction& prediction) {
  // The rest is for the prediction's error, the page cache and other programs.
  constexpr double kUsableShare = 0.75;
  constexpr double kLargestBytes = 0x1p62;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (size_t index = 0; index < hardware.memories.size(); ++index) {
    const MemoryBudget& memory = hardware.memories[index];
    if (memory.is_gpu || memory.ranks.empty()) continue;
    const double spare = kUsableShare * (memory.free_bytes - prediction.needed_bytes[index]);
    const double share = std::clamp(spare / std::ssize(memory.ranks), 0.0, kLargestBytes);
    least = std::min(least, static_cast<int64_t>(share));
  }
  return least;
}

}  // namespace tessera
