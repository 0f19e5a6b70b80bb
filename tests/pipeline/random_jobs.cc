#include "tests/pipeline/random_jobs.h"

#include <string>
#include <utility>
#include <vector>

namespace tessera {
namespace {

std::vector<Tile> RandomTiles(std::mt19937_64& random, const TiledTable& table, int world_size) {
  std::vector<Tile> tiles = {{0, table.rows, 0, table.dim}};
  for (int64_t cuts = RandomBetween(random, 0, 6); cuts > 0; --cuts) {
    Tile& first = tiles[RandomBetween(random, 0, std::ssize(tiles) - 1)];
    Tile second = first;
    if (RandomBetween(random, 0, 1) == 0) {
      first.row_end = second.row_begin = RandomBetween(random, first.row_begin, first.row_end);
    } else {
      first.column_end = second.column_begin =
          RandomBetween(random, first.column_begin, first.column_end);
    }
    tiles.push_back(second);
  }
  for (Tile& tile : tiles) {
    tile.rank = static_cast<int>(RandomBetween(random, 0, world_size - 1));
  }
  return tiles;
}

}  // namespace

int64_t RandomBetween(std::mt19937_64& random, int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

Tiling RandomTiling(std::mt19937_64& random, int world_size, int32_t dim) {
  Tiling tiling = {.world_size = world_size};
  for (int32_t index = 0, count = RandomBetween(random, 1, 4); index < count; ++index) {
    TiledTable table = {.name = "table" + std::to_string(index),
                        .rows = RandomBetween(random, 1, 30),
                        .dim = dim > 0 ? dim : static_cast<int32_t>(RandomBetween(random, 1, 21)),
                        .replicated = RandomBetween(random, 0, 4) == 0};
    for (int rank = 0; table.replicated && rank < world_size; ++rank) {
      table.tiles.push_back({0, table.rows, 0, table.dim, rank});
    }
    if (!table.replicated) table.tiles = RandomTiles(random, table, world_size);
    tiling.tables.push_back(table);
    for (int64_t features = RandomBetween(random, 1, 2); features > 0; --features) {
      tiling.features.push_back({index, static_cast<Pooling>(RandomBetween(random, 0, 2))});
    }
  }
  return tiling;
}

KeyedJagged RandomBags(std::mt19937_64& random, const Tiling& tiling, int64_t batch_size) {
  std::vector<std::string> keys;
  std::vector<Jagged> features;
  for (const PooledFeature& feature : tiling.features) {
    keys.push_back("feature" + std::to_string(keys.size()));
    Jagged& bags = features.emplace_back();
    while (bags.bags() < batch_size) {
      for (int64_t length = RandomBetween(random, 0, 5); length > 0; --length) {
        bags.values.push_back(RandomBetween(random, 0, tiling.tables[feature.table].rows - 1));
        if (feature.pooling != Pooling::kWeightedSum) continue;
        bags.weights.push_back(std::uniform_real_distribution<float>(-1, 1)(random));
      }
      bags.offsets.push_back(std::ssize(bags.values));
    }
  }
  return {std::move(keys), std::move(features)};
}

}  // namespace tessera
