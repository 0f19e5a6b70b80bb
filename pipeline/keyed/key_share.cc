#include "pipeline/keyed/key_share.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace tessera {
namespace {

// A ring of nodes, oldest first, in which node 0 stands between the newest and the oldest.
class RecencyRing {
 public:
  static constexpr int64_t kEnd = 0;

  int64_t oldest() const { return nodes_[kEnd].newer; }
  int64_t newest() const { return nodes_[kEnd].older; }
  int64_t NewerThan(int64_t node) const { return nodes_[node].newer; }
  int64_t OlderThan(int64_t node) const { return nodes_[node].older; }
  KeyEntry& operator[](int64_t node) { return nodes_[node].entry; }

  // It is outside the ring until Append.
  int64_t NewNode() {
    if (spare_.empty()) {
      nodes_.emplace_back();
      return std::ssize(nodes_) - 1;
    }
    const int64_t node = spare_.back();
    spare_.pop_back();
    return node;
  }

  void Append(int64_t node) {
    nodes_[node].older = newest();
    nodes_[node].newer = kEnd;
    nodes_[newest()].newer = node;
    nodes_[kEnd].older = node;
  }

  void TakeOut(int64_t node) {
    nodes_[OlderThan(node)].newer = NewerThan(node);
    nodes_[NewerThan(node)].older = OlderThan(node);
  }

  void Delete(int64_t node) {
    TakeOut(node);
    spare_.push_back(node);
  }

 private:
  struct Node {
    KeyEntry entry;
    int64_t older = kEnd;
    int64_t newer = kEnd;
  };

  // Unlike a vector, it grows without holding everything twice.
  std::deque<Node> nodes_ = std::deque<Node>(1);
  std::vector<int64_t> spare_;
};

// What a step that is not yet trained has overwritten.
struct Undo {
  int64_t step = 0;
  int64_t used_rows = 0;
  std::vector<KeyEntry> entries;
};

}  // namespace

// A step stamps or removes every entry that it changes. So the entries of the last trained step are
// those, in the ring or in the journal, that no later step has stamped.
struct KeyShare::State {
  void Add(const KeyEntry& entry) {
    const int64_t node = ring.NewNode();
    if (!nodes.emplace(entry.token, node).second) {
      throw std::invalid_argument("the key " + std::to_string(entry.token) + " has two rows");
    }
    ring[node] = entry;
    ring.Append(node);
  }

  void Remember(const KeyEntry& entry) {
    journal.back().entries.push_back(entry);
    overwritten_rows.reset();
  }

  template <typename Visit>
  void ForEachOverwritten(const Visit& visit) const {
    for (const Undo& undo : journal) {
      for (const KeyEntry& entry : undo.entries) {
        if (entry.last_used <= trained_step) visit(entry);
      }
    }
  }

  std::mutex mutex;
  absl::flat_hash_map<uint64_t, int64_t> nodes;
  RecencyRing ring;
  int64_t used_rows = 0;
  std::vector<int64_t> held;  // For each of the step's ids its node, or kEnd.
  int64_t trained_step = 0;
  std::deque<Undo> journal;
  // By token. Only evaluations need it, so it is made on demand.
  std::optional<absl::flat_hash_map<uint64_t, int64_t>> overwritten_rows;
};

KeyShare::KeyShare(int64_t capacity, int rank, int ranks)
    : capacity_(capacity), rank_(rank), ranks_(ranks), state_(std::make_unique<State>()) {}

KeyShare::~KeyShare() = default;

void KeyShare::Restore(KeyListing listing, int64_t step) {
  state_ = std::make_unique<State>();
  state_->used_rows = listing.used_rows;
  state_->trained_step = step;
  state_->nodes.reserve(listing.entries.size());
  std::ranges::sort(listing.entries, {},
                    [](const KeyEntry& entry) { return std::pair(entry.last_used, entry.token); });
  for (const KeyEntry& entry : listing.entries) {
    state_->Add(entry);
  }
}

std::vector<KeyEntry> KeyShare::Hold(int64_t step, std::span<const uint64_t> tokens) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  state.journal.push_back({.step = step, .used_rows = state.used_rows});
  // Apart from the work on the ring, these reads do not wait for each other.
  state.held.clear();
  for (const uint64_t token : tokens) {
    const auto found = state.nodes.find(token);
    state.held.push_back(found == state.nodes.end() ? RecencyRing::kEnd : found->second);
  }
  std::vector<KeyEntry> entries;
  entries.reserve(tokens.size());
  for (const int64_t node : state.held) {
    if (node == RecencyRing::kEnd) {
      entries.push_back({.token = tokens[entries.size()], .last_used = step});
      continue;
    }
    state.Remember(state.ring[node]);
    state.ring.TakeOut(node);
    state.ring[node].last_used = step;
    entries.push_back(state.ring[node]);
  }
  return entries;
}

std::vector<int64_t> KeyShare::TakeUnusedRows(int64_t count) {
  const std::lock_guard lock(state_->mutex);
  std::vector<int64_t> rows(std::min(count, capacity_ - state_->used_rows));
  std::iota(rows.begin(), rows.end(), state_->used_rows);
  state_->used_rows += std::ssize(rows);
  return rows;
}

std::vector<KeyCohort> KeyShare::Oldest(int64_t count) const {
  const std::lock_guard lock(state_->mutex);
  RecencyRing& ring = state_->ring;
  std::vector<KeyCohort> cohorts;
  for (int64_t node = ring.oldest(); node != RecencyRing::kEnd && count > 0; --count) {
    const int64_t last_used = ring[node].last_used;
    if (cohorts.empty() || cohorts.back().last_used != last_used) cohorts.push_back({last_used});
    ++cohorts.back().size;
    node = ring.NewerThan(node);
  }
  return cohorts;
}

std::vector<int64_t> KeyShare::EvictOldest(int64_t count) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  std::vector<int64_t> rows;
  while (std::ssize(rows) < count) {
    const KeyEntry& entry = state.ring[state.ring.oldest()];
    rows.push_back(entry.row);
    state.Remember(entry);
    state.nodes.erase(entry.token);
    state.ring.Delete(state.ring.oldest());
  }
  return rows;
}

void KeyShare::Release(std::span<const KeyEntry> entries) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  for (size_t index = 0; index < entries.size(); ++index) {
    const int64_t node = state.held[index];
    if (node != RecencyRing::kEnd) {
      state.ring[node].count = entries[index].count;
      state.ring.Append(node);
    } else if (entries[index].row != kNoRow) {
      state.Add(entries[index]);
    }
  }
}

void KeyShare::NoteTrained(int64_t step) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  state.trained_step = step;
  while (!state.journal.empty() && state.journal.front().step <= step) {
    state.journal.pop_front();
  }
  state.overwritten_rows.reset();
}

int64_t KeyShare::used_rows() const {
  const std::lock_guard lock(state_->mutex);
  return state_->journal.empty() ? state_->used_rows : state_->journal.front().used_rows;
}

std::vector<int64_t> KeyShare::RowsOf(std::span<const uint64_t> tokens) const {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  if (!state.overwritten_rows) {
    auto& made = state.overwritten_rows.emplace();
    state.ForEachOverwritten([&made](const KeyEntry& entry) { made[entry.token] = entry.row; });
  }
  const auto row_of = [&state](uint64_t token) {
    if (const auto found = state.nodes.find(token); found != state.nodes.end()) {
      const KeyEntry& entry = state.ring[found->second];
      if (entry.last_used <= state.trained_step) return entry.row;
    }
    const auto found = state.overwritten_rows->find(token);
    return found == state.overwritten_rows->end() ? kNoRow : found->second;
  };
  std::vector<int64_t> rows(tokens.size());
  std::ranges::transform(tokens, rows.begin(), row_of);
  return rows;
}

KeyListing KeyShare::List(int64_t used_after) const {
  KeyListing listing = {used_rows()};
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  RecencyRing& ring = state.ring;
  for (int64_t node = ring.newest(); node != RecencyRing::kEnd && ring[node].last_used > used_after;
       node = ring.OlderThan(node)) {
    if (ring[node].last_used <= state.trained_step) listing.entries.push_back(ring[node]);
  }
  state.ForEachOverwritten([&](const KeyEntry& entry) {
    if (entry.last_used > used_after) listing.entries.push_back(entry);
  });
  lock.unlock();
  std::ranges::sort(listing.entries, {}, &KeyEntry::row);
  return listing;
}

}  // namespace tessera
