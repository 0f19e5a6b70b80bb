// The cost and the quality of the order, on data far larger than a test could write.

#include "pipeline/data/order.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <map>
#include <set>

namespace tessera {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kBatch = 4096;

TEST_CASE("Every permutation is about as likely as any other") {
  std::map<std::vector<uint32_t>, int> counts;
  std::vector<uint32_t> order;
  for (uint64_t key = 0; key < 24'000; ++key) {
    Permute(key, 4, order);
    ++counts[order];
  }
  REQUIRE(counts.size() == 24);
  for (const auto& [permutation, count] : counts) {
    CHECK(std::abs(count - 1000) < 150);  // Five standard deviations.
  }
}

TEST_CASE("Small data is one window, whatever its blocks") {
  const std::vector<BlockSize> blocks(20, {.rows = 4000, .bytes = kMiB});
  const auto windows = DealWindows(blocks, Lanes(blocks, {}, 256, true), 1);
  REQUIRE(windows.size() == 1);
  REQUIRE(windows[0].size() == 1);
  CHECK(windows[0][0].positions.size() == 80'000);
  CHECK(std::ranges::is_sorted(windows[0][0].pieces, {}, &BlockPiece::block));
}

TEST_CASE("Windows hold every row, within the memory limit, however long the data is") {
  const ReadLimits limits;
  for (const int64_t block_mib : {1, 4, 10, 32}) {
    for (const int64_t count : {100, 20'000}) {
      CAPTURE(block_mib, count);
      const std::vector<BlockSize> blocks(count, {.rows = 200'003, .bytes = block_mib * kMiB});
      std::vector<int64_t> rows_dealt(count);
      int64_t peak_bytes = 0;
      for (const auto& lane : DealWindows(blocks, Lanes(blocks, limits, kBatch, true), 1)) {
        peak_bytes += std::ranges::max(lane, {}, &Window::bytes).bytes;
        for (const Window& window : lane) {
          for (const BlockPiece& piece : window.pieces) {
            rows_dealt[piece.block] += piece.rows.size();
          }
        }
      }
      CHECK(peak_bytes <= limits.shuffle_bytes);
      CHECK(std::ranges::count(rows_dealt, 200'003) == count);
    }
  }
}

TEST_CASE("A batch mixes blocks from all over the data") {
  const std::vector<BlockSize> blocks(10'000, {.rows = 4000, .bytes = kMiB});
  std::set<size_t> mixed;
  std::set<size_t> tenths;
  for (const auto& lane : DealWindows(blocks, Lanes(blocks, {}, kBatch, true), 1)) {
    for (const BlockPiece& piece : lane.at(3).pieces) {
      mixed.insert(piece.block);
      tenths.insert(piece.block / 1000);
    }
  }
  CHECK(mixed.size() >= 128);
  CHECK(tenths.size() == 10);
}

TEST_CASE("A rank decodes little more than it trains on") {
  const std::vector<BlockSize> blocks(1000, {.rows = 4000, .bytes = 4 * kMiB});
  const Lanes lanes(blocks, {}, kBatch, true);
  for (int world_size = 1; world_size <= 24; ++world_size) {
    for (int rank = 0; rank < world_size; ++rank) {
      CAPTURE(world_size, rank);
      int64_t decoded = 0;
      int64_t trained = 0;
      for (const LaneRun& run : lanes.RunsAt(0, rank, world_size)) {
        decoded += lanes.PositionsAt(0, run.lane).size();
        trained += run.positions.size();
      }
      CHECK((24 % world_size == 0 ? decoded == trained : decoded < 2 * trained));
    }
  }
}

}  // namespace
}  // namespace tessera
