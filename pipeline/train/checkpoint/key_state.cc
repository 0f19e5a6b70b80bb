#include "pipeline/train/checkpoint/key_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "proto/checkpoint.pb.h"

namespace tessera {
namespace {

constexpr int64_t kEntriesPerRead = 1 << 19;

// The lists of one share, in this order. Only waiting ids have counts.
enum Field : size_t { kTokens, kLastUsed, kCounts };

std::vector<std::string> NamesOfRows(const std::string& key) {
  return {TokensKey(key), KeyedStateKey(key, "last_used")};
}

std::vector<std::string> NamesOfWaiting(const std::string& key) {
  return {KeyedStateKey(key, "waiting_tokens"), KeyedStateKey(key, "waiting_last_used"),
          KeyedStateKey(key, "waiting_counts")};
}

KeyLists ListsOf(const KeyShare& share, const std::vector<std::string>& names, int64_t after_step) {
  const KeyListing listing = share.List(after_step);
  KeyLists lists = {.size = listing.used_rows, .names = names};
  lists.values.resize(names.size());
  for (const KeyEntry& entry : listing.entries) {
    lists.rows.push_back(entry.row);
    lists.values[kTokens].push_back(static_cast<int64_t>(entry.token));
    lists.values[kLastUsed].push_back(entry.last_used);
    if (names.size() > kCounts) lists.values[kCounts].push_back(entry.count);
  }
  return lists;
}

[[noreturn]] void RefuseLists(const CheckpointReader& reader, const std::string& name,
                              const std::string& fault) {
  throw DamagedCheckpoint(reader.path(), fmt::format("checkpoint {} is damaged: in \"{}\", {}.",
                                                     reader.path().string(), name, fault));
}

int64_t CommonSize(const CheckpointReader& reader, const std::vector<std::string>& names) {
  const StateTensor* first = reader.Find(names.front());
  for (const std::string& name : names) {
    const StateTensor* list = reader.FindIntegers(name, std::numeric_limits<int64_t>::max());
    if (list == nullptr || list->rows != first->rows) RefuseLists(reader, name, "ids are missing");
  }
  return first->rows;
}

// Every rank reads all entries, and keeps those that have their home with it.
void RestoreShare(KeyShare& share, const std::vector<std::string>& names,
                  const CheckpointReader& reader, int64_t step, const Headway& headway) {
  KeyListing listing = {.used_rows = std::min(CommonSize(reader, names), share.capacity())};
  const int64_t shift = step - reader.manifest().step();
  std::vector<std::vector<int64_t>> values(names.size());
  for (int64_t first = 0; first < listing.used_rows; first += kEntriesPerRead) {
    const int64_t count = std::min(kEntriesPerRead, listing.used_rows - first);
    for (size_t field = 0; field < names.size(); ++field) {
      values[field].resize(count);
      reader.ReadIntegers(names[field], first, values[field]);
    }
    for (int64_t place = 0; place < count; ++place) {
      const auto token = static_cast<uint64_t>(values[kTokens][place]);
      if (!share.IsHomeOf(token)) continue;
      listing.entries.push_back({.token = token,
                                 .row = first + place,
                                 .last_used = values[kLastUsed][place] + shift,
                                 .count = names.size() > kCounts ? values[kCounts][place] : 0});
    }
    headway();
  }
  try {
    share.Restore(std::move(listing), step);
  } catch (const std::invalid_argument& fault) {
    RefuseLists(reader, names[kTokens], fault.what());
  }
}

}  // namespace

std::vector<KeyLists> KeyListsOf(const ShardedTensor& table, int64_t after_step) {
  std::vector<KeyLists> lists;
  if (table.keys == nullptr) return lists;
  const std::string& key = table.info.name;
  lists.push_back(ListsOf(table.keys->rows, NamesOfRows(key), after_step));
  if (table.keys->waiting) {
    lists.push_back(ListsOf(*table.keys->waiting, NamesOfWaiting(key), after_step));
  }
  return lists;
}

void RestoreKeys(const ShardedTensor& table, const CheckpointReader& reader, int64_t step,
                 const Headway& headway) {
  const std::string& key = table.info.name;
  RestoreShare(table.keys->rows, NamesOfRows(key), reader, step, headway);
  // A warm start may come from a job that admitted every id at once.
  const std::vector<std::string> names = NamesOfWaiting(key);
  if (table.keys->waiting && reader.Find(names[kTokens]) != nullptr) {
    RestoreShare(*table.keys->waiting, names, reader, step, headway);
  }
}

}  // namespace tessera
