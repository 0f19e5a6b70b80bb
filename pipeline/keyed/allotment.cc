#include "pipeline/keyed/allotment.h"

#include <algorithm>
#include <tuple>

#include "pipeline/keyed/parcels.h"

namespace tessera {
namespace {

// How one map's demand is met. All but `asked_before` is the same on every rank.
struct Supply {
  int64_t asked_before = 0;  // By lower ranks.
  std::vector<int64_t> rows;
  int64_t shortage = 0;  // To be made up by eviction.
};

std::vector<Supply> SupplyUnusedRows(std::span<const RowDemand> demands, Communicator& group) {
  Parcel own;
  for (const RowDemand& demand : demands) {
    own.push_back({demand.count});
  }
  const std::vector<Parcel> counts = GatherParcels(group, own);
  std::vector<Supply> supplies(demands.size());
  for (size_t map = 0; map < demands.size(); ++map) {
    Supply& supply = supplies[map];
    int64_t asked = 0;
    for (int rank = 0; rank < group.size(); ++rank) {
      if (rank == group.rank()) supply.asked_before = asked;
      asked += counts[rank][map].front();
    }
    supply.rows = demands[map].share->TakeUnusedRows(asked);
    if (demands[map].evicts) supply.shortage = asked - std::ssize(supply.rows);
  }
  return supplies;
}

// How many of a map's `shortage` oldest entries are this rank's. Each rank has offered a step and a
// size for each of its oldest cohorts.
int64_t OwnPartOf(int64_t shortage, const std::vector<Parcel>& offers, size_t map, int own_rank) {
  std::vector<std::tuple<int64_t, int, int64_t>> cohorts;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    const std::vector<int64_t>& offer = offers[rank][map];
    for (size_t at = 0; at < offer.size(); at += 2) {
      cohorts.emplace_back(offer[at], rank, offer[at + 1]);
    }
  }
  std::ranges::sort(cohorts);
  int64_t own = 0;
  for (const auto& [last_used, rank, size] : cohorts) {
    const int64_t taken = std::min(size, shortage);
    shortage -= taken;
    if (rank == own_rank) own += taken;
  }
  return own;
}

// Returns the rows that each rank has freed in each map.
std::vector<Parcel> Evict(std::span<const RowDemand> demands, const std::vector<Supply>& supplies,
                          Communicator& group) {
  Parcel own(demands.size());
  for (size_t map = 0; map < demands.size(); ++map) {
    for (const KeyCohort& cohort : demands[map].share->Oldest(supplies[map].shortage)) {
      own[map].push_back(cohort.last_used);
      own[map].push_back(cohort.size);
    }
  }
  const std::vector<Parcel> offers = GatherParcels(group, own);
  for (size_t map = 0; map < demands.size(); ++map) {
    const int64_t count = OwnPartOf(supplies[map].shortage, offers, map, group.rank());
    own[map] = demands[map].share->EvictOldest(count);
  }
  return GatherParcels(group, own);
}

}  // namespace

std::vector<RowAllotment> AllotRows(std::span<const RowDemand> demands, Communicator& group) {
  std::vector<Supply> supplies = SupplyUnusedRows(demands, group);
  const bool is_short = std::ranges::any_of(supplies, &Supply::shortage);
  const std::vector<Parcel> freed =
      is_short ? Evict(demands, supplies, group) : std::vector<Parcel>();

  std::vector<RowAllotment> allotments(demands.size());
  for (size_t map = 0; map < demands.size(); ++map) {
    RowAllotment& allotment = allotments[map];
    for (const Parcel& parcel : freed) {
      allotment.reused.insert(allotment.reused.end(), parcel[map].begin(), parcel[map].end());
    }
    std::ranges::sort(allotment.reused);
    if (is_short) allotment.own_evictions = std::ssize(freed[group.rank()][map]);

    std::vector<int64_t>& rows = supplies[map].rows;
    rows.insert(rows.end(), allotment.reused.begin(), allotment.reused.end());
    const int64_t begin = std::min(supplies[map].asked_before, std::ssize(rows));
    const int64_t end = std::min(begin + demands[map].count, std::ssize(rows));
    allotment.rows.assign(rows.begin() + begin, rows.begin() + end);
  }
  return allotments;
}

}  // namespace tessera
