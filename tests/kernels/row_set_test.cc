// The row set, against std::set.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <numeric>
#include <set>
#include <utility>

#include "tests/kernels/device_batch.h"
#include "tests/kernels/trial.h"

namespace tessera {
namespace {

struct TileRows {
  int32_t tile = 0;
  std::vector<int64_t> rows;
};

// Lists that follow each other in one array, after one element that leaves them unaligned.
class DeviceLists {
 public:
  explicit DeviceLists(const std::vector<TileRows>& lists) : rows_(Joined(lists)) {
    std::vector<RowList> views;
    int64_t* next = rows_.data() + 1;
    for (const TileRows& list : lists) {
      views.push_back({.rows = next, .count = std::ssize(list.rows), .tile = list.tile});
      next += list.rows.size();
    }
    views_ = MirroredArray(std::move(views));
  }

  static std::vector<int64_t> Joined(const std::vector<TileRows>& lists) {
    std::vector<int64_t> joined = {-1};
    for (const TileRows& list : lists) {
      joined.insert(joined.end(), list.rows.begin(), list.rows.end());
    }
    return joined;
  }

  Mirrored<RowList> view() const { return views_.view(); }
  std::vector<int64_t> Read(Trial& trial) const { return trial.Read(rows_.data(), rows_.size()); }

 private:
  DeviceArray<int64_t> rows_;
  MirroredArray<RowList> views_;
};

// A row set and what it should hold. Its calls read no table, so the tiles have no memory.
class CheckedSet {
 public:
  CheckedSet(Trial& trial, const std::vector<TileView>& tiles)
      : trial_(trial),
        views_(tiles),
        batch_(tiles, {}),
        memory_(static_cast<int64_t>(trial.kernels().RowSetBytes(batch_.lookup().tiles))),
        expected_(tiles.size()) {
    const std::vector<uint8_t> zeros(std::min<int64_t>(memory_.size(), 1 << 20));
    for (int64_t first = 0; first < memory_.size(); first += std::ssize(zeros)) {
      memory_.Write(first, zeros.data(), std::min(memory_.size() - first, std::ssize(zeros)));
    }
  }

  // The lists are ordered by tile.
  void AddAsLookup(const std::vector<TileRows>& lists) {
    std::vector<reference::Bags> segments;
    for (const auto& [tile, rows] : lists) {
      segments.push_back({.tile = tile, .offsets = {0, std::ssize(rows)}, .ids = rows});
      if (views_[tile].gradient == nullptr) expected_[tile].insert(rows.begin(), rows.end());
    }
    const DeviceBatch batch(views_, segments);
    trial_.kernels().AddLookupRows(batch.lookup(), memory_.data(), trial_.stream());
    backend::Synchronize(trial_.stream());
  }

  void AddAsLists(const std::vector<TileRows>& lists) {
    for (const auto& [tile, rows] : lists) {
      expected_[tile].insert(rows.begin(), rows.end());
    }
    const DeviceLists device(lists);
    trial_.kernels().AddRows(tiles(), device.view(), memory_.data(), trial_.stream());
    backend::Synchronize(trial_.stream());
  }

  void Clear() {
    trial_.kernels().ClearRows(tiles(), memory_.data(), trial_.stream());
    expected_.assign(views_.size(), {});
  }

  void ContinueOnCopy() {
    DeviceArray<uint8_t> copy(trial_.Read(memory_.data(), memory_.size()));
    memory_ = std::move(copy);
  }

  // Counts all tiles, and lists them from last to first, leaving some out if `all` is false.
  void Check(bool all = true) {
    std::vector<int64_t> expected_counts(views_.size());
    std::vector<TileRows> expected_lists;
    std::vector<TileRows> blank_lists;
    for (int32_t tile = tiles().size - 1; tile >= 0; --tile) {
      const std::set<int64_t>& rows = expected_[tile];
      expected_counts[tile] = std::ssize(rows);
      if (!all && trial_.OneIn(3)) continue;
      expected_lists.push_back({tile, {rows.begin(), rows.end()}});
      blank_lists.push_back({tile, std::vector<int64_t>(rows.size(), -1)});
    }
    const DeviceArray<int64_t> counts(std::vector<int64_t>(views_.size(), -1));
    trial_.kernels().CountRows(tiles(), memory_.data(), counts.data(), trial_.stream());
    REQUIRE(trial_.Read(counts.data(), counts.size()) == expected_counts);
    const DeviceLists lists(blank_lists);
    trial_.kernels().ListRows(tiles(), lists.view(), memory_.data(), trial_.stream());
    REQUIRE(lists.Read(trial_) == DeviceLists::Joined(expected_lists));
  }

 private:
  Mirrored<TileView> tiles() const { return batch_.lookup().tiles; }

  Trial& trial_;
  std::vector<TileView> views_;
  DeviceBatch batch_;
  DeviceArray<uint8_t> memory_;
  std::vector<std::set<int64_t>> expected_;
};

// Up to two lists for each tile, of up to `most` draws. Half of the lists have the tile's ends.
std::vector<TileRows> RandomLists(Trial& trial, const std::vector<TileView>& tiles, int64_t most) {
  std::vector<TileRows> lists;
  for (int32_t tile = 0; tile < std::ssize(tiles); ++tile) {
    const int64_t last = tiles[tile].rows - 1;
    for (int64_t left = trial.Integer(0, 2); left > 0; --left) {
      std::vector<int64_t> rows(last < 0 ? 0 : trial.OneOf({0, 1, most / 10, most}));
      std::ranges::generate(rows, [&] { return trial.Integer(0, last); });
      if (last >= 0 && trial.OneIn(2)) rows.insert(rows.end(), {last, 0});
      lists.push_back({tile, rows});
    }
  }
  return lists;
}

TEST_CASE("A row set follows random additions, copies and clearings", "[row_set]") {
  RunTrials(Scaled(30, 5), [](Trial& trial) {
    const DeviceArray<float> gradient(1);
    std::vector<TileView> tiles(trial.Integer(1, 7));
    for (TileView& tile : tiles) {
      tile = {.gradient = trial.OneIn(4) ? gradient.data() : nullptr,
              .rows = trial.OneOf({0, 1, 31, 64, 65, 4095, 4096, 4097, 8192, 20'000}),
              .width = 1};
    }
    CheckedSet set(trial, tiles);
    set.Check();
    for (int round = 0; round < 4; ++round) {
      set.AddAsLookup(RandomLists(trial, tiles, 300));
      set.Check();
      if (trial.OneIn(2)) set.ContinueOnCopy();
      std::vector<TileRows> lists = RandomLists(trial, tiles, 300);
      std::ranges::reverse(lists);
      set.AddAsLists(lists);
      set.Check(/*all=*/false);
      if (round % 2 == 1) set.Clear();
    }
    set.Check();
  });
}

TEST_CASE("A row set may have no tiles or lists", "[row_set]") {
  RunTrials(1, [](Trial& trial) {
    for (const std::vector<TileView>& tiles :
         {std::vector<TileView>(), {{.rows = 0, .width = 1}}, {{.rows = 5, .width = 1}}}) {
      CheckedSet set(trial, tiles);
      set.AddAsLookup({});
      set.AddAsLists({});
      set.Check();
      set.Clear();
      set.Check();
    }
  });
}

TEST_CASE("A row set may hold every row of neighbouring tiles", "[row_set]") {
  RunTrials(1, [](Trial& trial) {
    std::vector<TileView> tiles;
    std::vector<TileRows> lists;
    for (const int64_t rows : {4095, 4098, 1, 4094, 4096, 77}) {
      lists.push_back({static_cast<int32_t>(tiles.size()), std::vector<int64_t>(rows)});
      std::iota(lists.back().rows.begin(), lists.back().rows.end(), 0);
      tiles.push_back({.rows = rows, .width = 1});
    }
    CheckedSet set(trial, tiles);
    set.AddAsLists(lists);
    set.Check();
    set.Clear();
    set.AddAsLookup({lists[1], lists[3]});
    set.Check();
  });
}

TEST_CASE("A row set may have hundreds of tiles, and large ones", "[row_set]") {
  RunTrials(1, [](Trial& trial) {
    std::vector<TileView> tiles(Scaled(500, 30), {.rows = 700, .width = 1});
    tiles[3].rows = Scaled(30'000'000, 1'200'000);
    CheckedSet set(trial, tiles);
    std::vector<int64_t> rows(Scaled(20'000, 1000));
    std::ranges::generate(rows, [&] { return trial.Integer(0, tiles[3].rows - 1); });
    set.AddAsLookup({{3, rows}});
    set.AddAsLookup(RandomLists(trial, tiles, 100));
    set.AddAsLists(RandomLists(trial, tiles, 100));
    set.Check();
    set.Clear();
    set.Check();
  });
}

TEST_CASE("A row set's tiles may have more than 2^32 rows", "[row_set]") {
  RunTrials(1, [](Trial& trial) {
    if (backend::IsSlow()) SKIP("It scans half a gigabyte.");
    constexpr int64_t kRow32 = int64_t{1} << 32;
    CheckedSet set(trial, {{.rows = kRow32 + 100, .width = 1}, {.rows = 9, .width = 1}});
    set.AddAsLookup({{0, {kRow32 + 5, kRow32 / 2, kRow32 - 1}}, {1, {8}}});
    set.AddAsLists({{0, {kRow32, 7, kRow32 + 99}}, {1, {2}}});
    set.Check();
  });
}

}  // namespace
}  // namespace tessera
