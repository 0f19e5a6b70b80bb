#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <deque>

#include "tests/kernels/tables.h"

namespace tessera {
namespace {

void ExpectFreshRow(const DeviceTile& tile, int64_t row, float bound, TileContents& contents) {
  const TileShape& shape = tile.shape();
  for (int64_t column = 0; column < shape.width; ++column) {
    const double weight = reference::InitialWeight(shape.table_key, shape.first_row + row,
                                                   shape.first_column + column, bound);
    contents.weights[row * shape.width + column] =
        static_cast<float>(reference::Nearest(weight, shape.dtype));
  }
  const StateWidths state = tile.state_widths();
  std::fill_n(contents.first_state.begin() + row * state.first, state.first, 0.0F);
  std::fill_n(contents.second_state.begin() + row * state.second, state.second, 0.0F);
}

TEST_CASE("InitializeRows starts the listed rows afresh, and no others", "[initialize]") {
  RunTrials(Scaled(30, 8), [](Trial& trial) {
    std::deque<DeviceTile> tiles;
    std::vector<TileView> views;
    std::vector<TileContents> expected;
    std::deque<DeviceArray<int64_t>> listed;
    std::vector<RowList> lists;
    std::vector<float> bounds;
    for (int32_t index = 0; index < 3; ++index) {
      const TileShape shape{.rows = trial.OneOf({1, 7, 33}),
                            .width = static_cast<int32_t>(trial.OneOf({1, 3, 16, 301})),
                            .dtype = static_cast<Dtype>(trial.Integer(0, 2)),
                            .replicated = trial.OneIn(3),
                            .first_row = trial.OneOf({0, 5, int64_t{3} << 32}),
                            .first_column = static_cast<int32_t>(trial.OneOf({0, 1, 64})),
                            .table_key = ~static_cast<uint64_t>(trial.Integer(0, 1 << 30))};
      const OptimizerKind optimizer = kOptimizers[trial.Integer(0, std::ssize(kOptimizers) - 1)];
      const DeviceTile& tile = tiles.emplace_back(trial, shape, optimizer);
      views.push_back(tile.view());
      expected.push_back(tile.Read(trial));
      if (trial.OneIn(4)) continue;

      bounds.push_back(0.1F * static_cast<float>(index + 1));
      std::vector<int64_t> rows;
      for (int64_t row = 0; row < shape.rows; ++row) {
        if (trial.OneIn(2)) continue;
        rows.push_back(row);
        ExpectFreshRow(tile, row, bounds.back(), expected.back());
      }
      lists.push_back(
          {.rows = listed.emplace_back(rows).data(), .count = std::ssize(rows), .tile = index});
    }

    const MirroredArray<TileView> staged_tiles(views);
    const MirroredArray<RowList> staged_lists(lists);
    trial.kernels().InitializeRows(staged_tiles.view(), staged_lists.view(), bounds,
                                   trial.stream());
    for (size_t index = 0; index < tiles.size(); ++index) {
      const TileContents contents = tiles[index].Read(trial);
      RequireWithin("weights", contents.weights, Exactly(expected[index].weights));
      RequireWithin("first state", contents.first_state, Exactly(expected[index].first_state));
      RequireWithin("second state", contents.second_state, Exactly(expected[index].second_state));
      RequireWithin("gradient", contents.gradient, Exactly(expected[index].gradient));
    }
  });
}

}  // namespace
}  // namespace tessera
