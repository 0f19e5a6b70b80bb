#include "tests/pipeline/keyed/plain_key_map.h"

#include <algorithm>
#include <utility>

namespace tessera {
namespace {

// Enters as many of the newcomers as there is room for. Returns the rows that others lost.
std::vector<int64_t> Enter(PlainKeyMap::Entries& entries, int64_t capacity, bool evicts,
                           int64_t step, std::vector<KeyEntry> newcomers) {
  std::vector<int64_t> free;
  for (int64_t row = std::ssize(entries); row < capacity && free.size() < newcomers.size(); ++row) {
    free.push_back(row);
  }
  std::vector<int64_t> reused;
  while (evicts && free.size() + reused.size() < newcomers.size()) {
    const auto oldest = std::ranges::min_element(
        entries, {}, [](const auto& item) { return std::pair(item.second.last_used, item.first); });
    if (oldest == entries.end() || oldest->second.last_used == step) break;
    reused.push_back(oldest->second.row);
    entries.erase(oldest);
  }
  std::ranges::sort(reused);
  free.insert(free.end(), reused.begin(), reused.end());
  for (size_t index = 0; index < free.size(); ++index) {
    newcomers[index].row = free[index];
    entries[newcomers[index].token] = newcomers[index];
  }
  return reused;
}

}  // namespace

std::vector<int64_t> PlainKeyMap::Step(int64_t step, const std::map<uint64_t, int64_t>& met) {
  std::vector<KeyEntry> due;
  std::vector<KeyEntry> uncounted;
  for (auto [token, count] : met) {
    if (rows.contains(token)) {
      rows[token].last_used = step;
      continue;
    }
    if (waiting.contains(token)) {
      waiting[token].last_used = step;
      count = waiting[token].count += count;
    }
    if (count >= config.admit_after) due.push_back({.token = token, .last_used = step});
    if (config.admit_after > 1 && !waiting.contains(token)) {
      uncounted.push_back({.token = token, .last_used = step, .count = count});
    }
  }
  Enter(waiting, config.max_waiting, /*evicts=*/true, step, uncounted);
  std::vector<int64_t> reused = Enter(rows, config.capacity, config.evicts, step, due);
  for (const KeyEntry& entry : due) {
    if (!rows.contains(entry.token)) continue;
    ++admitted;
    if (waiting.contains(entry.token)) waiting[entry.token].count = 0;
  }
  return reused;
}

int64_t PlainKeyMap::RowOf(uint64_t token) const {
  return rows.contains(token) ? rows.at(token).row : kNoRow;
}

std::vector<KeyEntry> UsedAfter(const PlainKeyMap::Entries& entries, int64_t step) {
  std::vector<KeyEntry> used;
  for (const auto& [token, entry] : entries) {
    if (entry.last_used > step) used.push_back(entry);
  }
  std::ranges::sort(used, {}, &KeyEntry::row);
  return used;
}

}  // namespace tessera
