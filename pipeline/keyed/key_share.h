#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "pipeline/keyed/bags.h"

namespace tessera {

// The rank that keeps an id's entry. It rises with the token, so the ranks' sorted tokens, one rank
// after another, are in the same order for any number of ranks.
inline int HomeOf(uint64_t token, int ranks) {
  return static_cast<int>(((token >> 32) * ranks) >> 32);
}

struct KeyEntry {
  uint64_t token = 0;
  int64_t row = kNoRow;
  // The step, from 1, that last met it. Earlier jobs' steps count back from 0.
  int64_t last_used = 0;
  int64_t count = 0;  // Of an id that waits to be admitted.

  bool operator==(const KeyEntry&) const = default;
};

// Entries that were last used in the same step.
struct KeyCohort {
  int64_t last_used = 0;
  int64_t size = 0;
};

struct KeyListing {
  int64_t used_rows = 0;          // Over all ranks. They are the first ones.
  std::vector<KeyEntry> entries;  // By row.
};

// One rank's share of a map from ids to rows, in the order of their last use and then of their
// tokens.
//
// One thread takes it through the steps, ahead of training. Others see it as the last trained step
// left it, for which it keeps what the later steps have overwritten.
class KeyShare {
 public:
  static constexpr int64_t kBeforeAllSteps = std::numeric_limits<int64_t>::min();

  KeyShare(int64_t capacity, int rank, int ranks);
  ~KeyShare();

  int64_t capacity() const { return capacity_; }
  bool IsHomeOf(uint64_t token) const { return HomeOf(token, ranks_) == rank_; }

  // Replaces everything by a listing, in any order, that stands after `step`. No other thread may
  // use it meanwhile. Throws std::invalid_argument if a token comes twice.
  void Restore(KeyListing listing, int64_t step);

  // Begins a step that meets these ids, which are distinct and rising. Returns their entries, with
  // kNoRow for those that have none. Until Release they cannot be evicted.
  std::vector<KeyEntry> Hold(int64_t step, std::span<const uint64_t> tokens);
  // Takes up to `count` rows that no rank has used yet. Every rank asks for the same number.
  std::vector<int64_t> TakeUnusedRows(int64_t count);
  // Of up to `count` entries, oldest first.
  std::vector<KeyCohort> Oldest(int64_t count) const;
  // Returns the rows that they had.
  std::vector<int64_t> EvictOldest(int64_t count);
  // Ends the step. `entries` are Hold's, with new counts, and with rows for any that get one.
  void Release(std::span<const KeyEntry> entries);

  void NoteTrained(int64_t step);
  // These three are as of the last trained step.
  int64_t used_rows() const;
  std::vector<int64_t> RowsOf(std::span<const uint64_t> tokens) const;
  KeyListing List(int64_t used_after = kBeforeAllSteps) const;

 private:
  struct State;

  int64_t capacity_;
  int rank_;
  int ranks_;
  std::unique_ptr<State> state_;
};

}  // namespace tessera
