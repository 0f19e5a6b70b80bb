// A set of rows: a bit for each row, a summary bit for each word of those, and a count for each
// tile. Only words that are not zero are ever visited. Threads take whole tiles, which share no
// word, so nothing is atomic.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/row_layout.h"

namespace tessera::cpu {
namespace {

constexpr uint64_t kWordBits = 64;
static_assert(kRowsPerChunk == kWordBits * kWordBits, "A chunk has one summary word.");

constexpr int64_t kWordsInFlight = 32;

// One tile's part of a set.
class TileRowSet {
 public:
  TileRowSet(Mirrored<TileView> tiles, int32_t tile, void* row_set)
      : chunks_(ChunksOf(tiles.host[tile])) {
    auto* words = static_cast<uint64_t*>(row_set);
    const int64_t all_chunks = ChunksOfRowSet(tiles);
    const int64_t first_chunk = FirstChunkOf(tiles.host, tile);
    words_ = words + first_chunk * kWordBits;
    summary_ = words + all_chunks * kWordBits + first_chunk;
    count_ = words + all_chunks * (kWordBits + 1) + tile;
  }

  static size_t Bytes(Mirrored<TileView> tiles) {
    return (ChunksOfRowSet(tiles) * (kWordBits + 1) + tiles.size) * sizeof(uint64_t);
  }

  int64_t count() const { return static_cast<int64_t>(*count_); }

  void Add(const int64_t* rows, int64_t size) {
    uint64_t added = 0;
    for (int64_t index = -kWordsInFlight; index < size; ++index) {
      if (index + kWordsInFlight < size) {
        __builtin_prefetch(words_ + rows[index + kWordsInFlight] / kWordBits);
      }
      if (index < 0) continue;
      const auto row = static_cast<uint64_t>(rows[index]);
      const uint64_t word = row / kWordBits;
      added += (words_[word] & BitOf(row)) == 0 ? 1 : 0;
      words_[word] |= BitOf(row);
      summary_[word / kWordBits] |= BitOf(word);
    }
    *count_ += added;
  }

  void List(int64_t* rows) const {
    ForEachWord([&](int64_t word) {
      for (uint64_t bits = words_[word]; bits != 0; bits &= bits - 1) {
        *rows++ = word * kWordBits + std::countr_zero(bits);
      }
    });
  }

  void Clear() {
    if (count() == 0) return;
    ForEachWord([&](int64_t word) { words_[word] = 0; });
    std::fill_n(summary_, chunks_, 0);
    *count_ = 0;
  }

 private:
  static uint64_t BitOf(uint64_t index) { return uint64_t{1} << (index % kWordBits); }

  // Visits the words that are not zero, in order, each some time after it was prefetched.
  template <typename Visit>
  void ForEachWord(const Visit& visit) const {
    std::array<int64_t, kWordsInFlight> waiting = {};
    int64_t found = 0;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      for (uint64_t bits = summary_[chunk]; bits != 0; bits &= bits - 1, ++found) {
        int64_t& word = waiting[found % kWordsInFlight];
        if (found >= kWordsInFlight) visit(word);
        word = chunk * kWordBits + std::countr_zero(bits);
        __builtin_prefetch(words_ + word);
      }
    }
    for (int64_t index = std::max<int64_t>(found - kWordsInFlight, 0); index < found; ++index) {
      visit(waiting[index % kWordsInFlight]);
    }
  }

  int64_t chunks_;
  uint64_t* words_;
  uint64_t* summary_;
  uint64_t* count_;
};

// Calls `task` on ranges of `count` tiles or lists, which visit `rows` rows in all.
template <typename Task>
void ShareAmongThreads(int64_t count, int64_t rows, const Task& task) {
  constexpr int64_t kTasksPerThread = 8;
  if (rows == 0) return;
  ParallelFor(count, DivideUp(count, kTasksPerThread * omp_get_max_threads()), rows * kCacheLine,
              task);
}

int64_t RowsOfLists(Mirrored<RowList> lists) {
  int64_t rows = 0;
  for (const RowList& list : std::span(lists.host, lists.size)) {
    rows += list.count;
  }
  return rows;
}

}  // namespace

size_t RowSetBytes(Mirrored<TileView> tiles) {
  return TileRowSet::Bytes(tiles);
}

void AddLookupRows(const Lookup& lookup, void* row_set) {
  const std::span segments(lookup.segments.host, lookup.segments.size);
  if (segments.empty()) return;
  const int64_t ids = segments.back().ids_before + segments.back().id_count;
  ShareAmongThreads(lookup.tiles.size, ids, [&](Range part) {
    auto segment = std::ranges::lower_bound(segments, part.begin, {}, &Segment::tile);
    for (; segment != segments.end() && segment->tile < part.end; ++segment) {
      if (lookup.tiles.host[segment->tile].gradient != nullptr) continue;
      TileRowSet(lookup.tiles, segment->tile, row_set).Add(segment->ids, segment->id_count);
    }
  });
}

void AddRows(Mirrored<TileView> tiles, Mirrored<RowList> lists, void* row_set) {
  ShareAmongThreads(tiles.size, RowsOfLists(lists), [&](Range part) {
    for (const RowList& list : std::span(lists.host, lists.size)) {
      if (list.tile < part.begin || list.tile >= part.end) continue;
      TileRowSet(tiles, list.tile, row_set).Add(list.rows, list.count);
    }
  });
}

void CountRows(Mirrored<TileView> tiles, void* row_set, int64_t* counts) {
  for (int32_t tile = 0; tile < tiles.size; ++tile) {
    counts[tile] = TileRowSet(tiles, tile, row_set).count();
  }
}

void ListRows(Mirrored<TileView> tiles, Mirrored<RowList> lists, const void* row_set) {
  ShareAmongThreads(lists.size, RowsOfLists(lists), [&](Range part) {
    for (const RowList& list : std::span(lists.host + part.begin, part.size())) {
      const TileRowSet set(tiles, list.tile, const_cast<void*>(row_set));
      if (list.count > 0) set.List(list.rows);
    }
  });
}

void ClearRows(Mirrored<TileView> tiles, void* row_set) {
  int64_t rows = 0;
  for (int32_t tile = 0; tile < tiles.size; ++tile) {
    rows += TileRowSet(tiles, tile, row_set).count();
  }
  ShareAmongThreads(tiles.size, rows, [&](Range part) {
    for (int64_t tile = part.begin; tile < part.end; ++tile) {
      TileRowSet(tiles, static_cast<int32_t>(tile), row_set).Clear();
    }
  });
}

}  // namespace tessera::cpu
