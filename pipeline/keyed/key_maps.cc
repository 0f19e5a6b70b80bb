#include "pipeline/keyed/key_maps.h"

#include <algorithm>
#include <span>
#include <utility>

#include "pipeline/keyed/allotment.h"
#include "pipeline/keyed/bags.h"
#include "pipeline/keyed/token_exchange.h"

namespace tessera {
namespace {

// One rank's part of one map, during one training step.
class MapStep {
 public:
  MapStep(KeyMap& map, int64_t step, const MetIds& met)
      : map_(map), entries_(map.rows.Hold(step, met.tokens)) {
    for (size_t place = 0; place < entries_.size(); ++place) {
      if (entries_[place].row == kNoRow) strangers_.push_back(place);
    }
    if (map.waiting) Count(step, met);
  }

  // Appends one for the table's rows, and then one for the waiting ids, if there can be any.
  void AddDemands(std::vector<RowDemand>& demands) {
    first_demand_ = demands.size();
    int64_t due = 0;
    int64_t uncounted = 0;
    for (size_t stranger = 0; stranger < strangers_.size(); ++stranger) {
      due += IsDue(stranger) ? 1 : 0;
      uncounted += BeginsToWait(stranger) ? 1 : 0;
    }
    demands.push_back({&map_.rows, due, map_.config.evicts});
    if (map_.waiting) demands.push_back({&*map_.waiting, uncounted, /*evicts=*/true});
  }

  // Returns the row of each id that was met.
  std::vector<int64_t> Finish(std::span<const RowAllotment> allotments, KeyChanges& changes) {
    const RowAllotment& allotment = allotments[first_demand_];
    if (map_.waiting) Seat(allotments[first_demand_ + 1].rows);
    Admit(allotment.rows);
    map_.rows.Release(entries_);
    if (map_.waiting) map_.waiting->Release(waiting_);

    changes.admitted_ids += std::ssize(allotment.rows);
    changes.evicted_ids += allotment.own_evictions;
    if (!allotment.reused.empty()) changes.reused_rows[map_.config.table] = allotment.reused;
    std::vector<int64_t> rows(entries_.size());
    std::ranges::transform(entries_, rows.begin(), &KeyEntry::row);
    return rows;
  }

 private:
  void Count(int64_t step, const MetIds& met) {
    std::vector<uint64_t> tokens(strangers_.size());
    std::ranges::transform(strangers_, tokens.begin(),
                           [&met](size_t place) { return met.tokens[place]; });
    waiting_ = map_.waiting->Hold(step, tokens);
    for (size_t stranger = 0; stranger < strangers_.size(); ++stranger) {
      waiting_[stranger].count += met.counts[strangers_[stranger]];
    }
  }

  bool IsDue(size_t stranger) const {
    return !map_.waiting || waiting_[stranger].count >= map_.config.admit_after;
  }

  // Also one that is due at once, since it may find no row.
  bool BeginsToWait(size_t stranger) const {
    return map_.waiting && waiting_[stranger].row == kNoRow;
  }

  void Seat(std::span<const int64_t> places) {
    for (size_t stranger = 0; !places.empty(); ++stranger) {
      if (!BeginsToWait(stranger)) continue;
      waiting_[stranger].row = places.front();
      places = places.subspan(1);
    }
  }

  // An id that is evicted later has to earn its row again.
  void Admit(std::span<const int64_t> rows) {
    for (size_t stranger = 0; !rows.empty(); ++stranger) {
      if (!IsDue(stranger)) continue;
      entries_[strangers_[stranger]].row = rows.front();
      rows = rows.subspan(1);
      if (map_.waiting) waiting_[stranger].count = 0;
    }
  }

  KeyMap& map_;
  std::vector<KeyEntry> entries_;  // For each id that was met.
  std::vector<size_t> strangers_;  // The places of those without a row.
  std::vector<KeyEntry> waiting_;  // For each stranger.
  size_t first_demand_ = 0;
};

// An early lookup would find the previous id's vector there, which has to last until the step
// before has been evaluated and saved.
void HideReusedRows(const std::vector<int64_t>& reused, std::vector<int64_t>& rows) {
  const auto is_reused = [&reused](int64_t row) { return std::ranges::binary_search(reused, row); };
  std::ranges::replace_if(rows, is_reused, kNoRow);
}

}  // namespace

KeyMap::KeyMap(KeyedTableConfig table_config, int rank, int ranks)
    : config(std::move(table_config)), rows(config.capacity, rank, ranks) {
  if (config.admit_after > 1) waiting.emplace(config.max_waiting, rank, ranks);
}

KeyMaps::KeyMaps(const KeyedConfig& config, int rank, int ranks)
    : first_early_batch_(config.first_early_batch) {
  for (const KeyedTableConfig& table : config.tables) {
    features_.push_back(table.features);
    maps_.emplace_back(table, rank, ranks);
  }
}

KeyMap* KeyMaps::Find(int32_t table) {
  const auto found =
      std::ranges::find(maps_, table, [](const KeyMap& map) { return map.config.table; });
  return found == maps_.end() ? nullptr : &*found;
}

void KeyMaps::Clear() {
  for (KeyMap& map : maps_) {
    map.rows.Restore({}, /*step=*/0);
    if (map.waiting) map.waiting->Restore({}, /*step=*/0);
  }
}

KeyChanges KeyMaps::Assign(int64_t batch, KeyedJagged& sparse, Communicator& group) {
  KeyChanges changes;
  if (maps_.empty()) return changes;
  EditBags(sparse, [&](std::span<Jagged> bags) {
    TokenExchange exchange(features_, bags, group);
    std::vector<MapStep> steps;
    std::vector<RowDemand> demands;
    for (size_t index = 0; index < maps_.size(); ++index) {
      steps.emplace_back(maps_[index], batch + 1, exchange.met(index)).AddDemands(demands);
    }
    const std::vector<RowAllotment> allotments = AllotRows(demands, group);
    std::vector<std::vector<int64_t>> rows(maps_.size());
    for (size_t index = 0; index < maps_.size(); ++index) {
      rows[index] = steps[index].Finish(allotments, changes);
      const auto reused = changes.reused_rows.find(maps_[index].config.table);
      if (batch >= first_early_batch_ && reused != changes.reused_rows.end()) {
        HideReusedRows(reused->second, rows[index]);
      }
    }
    changes.unknown_ids = exchange.Answer(rows);
  });
  return changes;
}

void KeyMaps::NoteTrained(int64_t batch) {
  for (KeyMap& map : maps_) {
    map.rows.NoteTrained(batch + 1);
    if (map.waiting) map.waiting->NoteTrained(batch + 1);
  }
}

KeyChanges KeyMaps::Resolve(KeyedJagged& sparse, Communicator& group) const {
  KeyChanges changes;
  if (maps_.empty()) return changes;
  EditBags(sparse, [&](std::span<Jagged> bags) {
    TokenExchange exchange(features_, bags, group);
    std::vector<std::vector<int64_t>> rows(maps_.size());
    for (size_t index = 0; index < maps_.size(); ++index) {
      rows[index] = maps_[index].rows.RowsOf(exchange.met(index).tokens);
    }
    changes.unknown_ids = exchange.Answer(rows);
  });
  return changes;
}

}  // namespace tessera
