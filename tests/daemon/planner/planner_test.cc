#include "daemon/planner/planner.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace tessera {
namespace {

using Embedding = v1::EmbeddingSpec;

void AddTable(JobSchema& schema, int64_t rows, int dim, Embedding::Sharding sharding,
              int features = 1) {
  const int table = static_cast<int>(schema.tables.size());
  schema.tables.push_back(
      {.name = "t" + std::to_string(table), .rows = rows, .dim = dim, .sharding = sharding});
  for (int feature = 0; feature < features; ++feature)
    schema.sparse.push_back({.table = table});
}

v1::Plan PlanWithSgd(const JobSchema& schema, const std::vector<int>& hosts) {
  v1::OptimizerSpec optimizer;
  optimizer.mutable_sgd();
  return MakePlan(schema, optimizer, hosts);
}

// Each tile as {row_begin, row_end, column_begin, column_end, rank}.
using Tiles = std::vector<std::vector<int64_t>>;

Tiles TilesOf(int64_t rows, int dim, Embedding::Sharding sharding, const std::vector<int>& hosts) {
  JobSchema schema;
  AddTable(schema, rows, dim, sharding);
  const v1::Plan plan = PlanWithSgd(schema, hosts);
  Tiles tiles;
  for (const v1::Tile& tile : plan.tables(0).tiles()) {
    tiles.push_back(
        {tile.row_begin(), tile.row_end(), tile.column_begin(), tile.column_end(), tile.rank()});
  }
  return tiles;
}

TEST_CASE("row-wise tiles are near-equal, and empty where rows run out") {
  CHECK(TilesOf(7, 4, Embedding::ROW_WISE, {3}) ==
        Tiles{{0, 3, 0, 4, 0}, {3, 5, 0, 4, 1}, {5, 7, 0, 4, 2}});
  CHECK(TilesOf(2, 4, Embedding::ROW_WISE, {2, 2}) ==
        Tiles{{0, 1, 0, 4, 0}, {1, 2, 0, 4, 1}, {2, 2, 0, 4, 2}, {2, 2, 0, 4, 3}});
}

TEST_CASE("a narrow table is cut into as many slices as it has columns") {
  CHECK(TilesOf(5, 2, Embedding::COLUMN_WISE, {4}) == Tiles{{0, 5, 0, 1, 0}, {0, 5, 1, 2, 1}});
}

TEST_CASE("a grid cuts columns over hosts and rows within each") {
  CHECK(TilesOf(6, 5, Embedding::GRID, {2, 1}) ==
        Tiles{{0, 3, 0, 3, 0}, {3, 6, 0, 3, 1}, {0, 6, 3, 5, 2}});
}

TEST_CASE("sizes are 64-bit") {
  constexpr int64_t kHalf = int64_t{1} << 61;
  CHECK(TilesOf(2 * kHalf + 1, 128, Embedding::AUTO, {2}) ==
        Tiles{{0, kHalf + 1, 0, 128, 0}, {kHalf + 1, 2 * kHalf + 1, 0, 128, 1}});
}

TEST_CASE("auto deals equal tables out evenly and whole") {
  for (const int tables : {3, 12}) {
    JobSchema schema;
    for (int table = 0; table < tables; ++table)
      AddTable(schema, 1000, 16, Embedding::AUTO);
    const v1::Plan plan = PlanWithSgd(schema, {3});
    std::vector<int> held(3);
    for (const v1::TablePlan& table : plan.tables()) {
      REQUIRE(table.sharding() == Embedding::TABLE_WISE);
      ++held[table.tiles(0).rank()];
    }
    CHECK(held == std::vector<int>(3, tables / 3));
  }
}

TEST_CASE("auto gives a table with many features a worker of its own") {
  JobSchema schema;
  for (int table = 0; table < 3; ++table)
    AddTable(schema, 1000, 16, Embedding::AUTO);
  AddTable(schema, 1000, 16, Embedding::AUTO, /*features=*/20);
  const v1::Plan plan = PlanWithSgd(schema, {2});
  for (int table = 0; table < 3; ++table) {
    CHECK(plan.tables(table).tiles(0).rank() != plan.tables(3).tiles(0).rank());
  }
}

TEST_CASE("optimizer state counts when auto looks for a large table") {
  JobSchema schema;
  AddTable(schema, 1200, 1, Embedding::AUTO);
  AddTable(schema, 100, 16, Embedding::AUTO);
  CHECK(PlanWithSgd(schema, {2}).tables(0).sharding() == Embedding::TABLE_WISE);
  v1::OptimizerSpec optimizer;
  optimizer.mutable_rowwise_adagrad();
  const v1::Plan plan = MakePlan(schema, optimizer, std::vector{2});
  CHECK(plan.tables(0).sharding() == Embedding::ROW_WISE);
  CHECK(plan.tables(1).sharding() == Embedding::TABLE_WISE);
}

TEST_CASE("a plan needs workers") {
  JobSchema schema;
  AddTable(schema, 1, 1, Embedding::AUTO);
  CHECK_THROWS_AS(PlanWithSgd(schema, {}), std::invalid_argument);
  CHECK_THROWS_AS(PlanWithSgd(schema, {2, 0}), std::invalid_argument);
}

void CheckCover(const TableSchema& table, const v1::TablePlan& plan, int world_size) {
  std::vector<int> covers(table.rows * table.dim);
  std::set<int> owners;
  for (const v1::Tile& tile : plan.tiles()) {
    owners.insert(tile.rank());
    for (int64_t row = tile.row_begin(); row < tile.row_end(); ++row) {
      for (int column = tile.column_begin(); column < tile.column_end(); ++column) {
        ++covers.at(row * table.dim + column);
      }
    }
  }
  REQUIRE(covers == std::vector<int>(covers.size(), plan.replicated() ? world_size : 1));
  REQUIRE(std::ssize(owners) == plan.tiles_size());
  REQUIRE(*owners.begin() >= 0);
  REQUIRE(*owners.rbegin() < world_size);
}

void CheckShape(const TableSchema& table, const v1::TablePlan& plan,
                const std::vector<int>& hosts) {
  std::vector<int> host_of_rank;
  for (int host = 0; host < std::ssize(hosts); ++host) {
    host_of_rank.insert(host_of_rank.end(), hosts[host], host);
  }
  std::set<int> slices;
  std::map<int, int> tiles_by_host;
  for (const v1::Tile& tile : plan.tiles()) {
    slices.insert(tile.column_begin());
    ++tiles_by_host[host_of_rank[tile.rank()]];
  }
  const int world_size = static_cast<int>(host_of_rank.size());
  const int host_size = hosts[tiles_by_host.begin()->first];

  int expected_slices = 1;
  int expected_tiles = world_size;
  switch (plan.sharding()) {
    case Embedding::TABLE_WISE:
      expected_tiles = 1;
      break;
    case Embedding::COLUMN_WISE:
      expected_tiles = expected_slices = std::min(world_size, table.dim);
      break;
    case Embedding::TABLE_COLUMN_WISE:
      expected_tiles = expected_slices = std::min(host_size, table.dim);
      break;
    case Embedding::TABLE_ROW_WISE:
      expected_tiles = host_size;
      break;
    case Embedding::GRID:
      expected_slices = std::min(static_cast<int>(hosts.size()), table.dim);
      REQUIRE(std::ssize(tiles_by_host) == expected_slices);
      expected_tiles = 0;
      for (const auto& [host, tiles] : tiles_by_host)
        expected_tiles += hosts[host];
      break;
    default:
      break;
  }
  REQUIRE(std::ssize(slices) == expected_slices);
  REQUIRE(plan.tiles_size() == expected_tiles);
  if (plan.sharding() == Embedding::TABLE_ROW_WISE ||
      plan.sharding() == Embedding::TABLE_COLUMN_WISE) {
    REQUIRE(tiles_by_host.size() == 1);
    REQUIRE((host_size > 1) == (std::ranges::max(hosts) > 1));
  }
}

TEST_CASE("random tables on random hosts are covered exactly once, in the named shape") {
  for (int seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto between = [&](int low, int high) {
      return std::uniform_int_distribution(low, high)(random);
    };
    std::vector<int> hosts(between(1, 4));
    for (int& workers : hosts)
      workers = between(1, 4);
    JobSchema schema;
    for (int tables = between(1, 8); tables > 0; --tables) {
      const auto sharding =
          static_cast<Embedding::Sharding>(between(Embedding::AUTO, Embedding::DATA_PARALLEL));
      AddTable(schema, between(1, 30), between(1, 12), sharding, between(1, 3));
    }

    const v1::Plan plan = PlanWithSgd(schema, hosts);
    REQUIRE(plan.world_size() == std::reduce(hosts.begin(), hosts.end()));
    REQUIRE(plan.tables_size() == std::ssize(schema.tables));
    for (int index = 0; index < plan.tables_size(); ++index) {
      const TableSchema& table = schema.tables[index];
      const v1::TablePlan& table_plan = plan.tables(index);
      const Embedding::Sharding sharding = table_plan.sharding();
      REQUIRE(table_plan.name() == table.name);
      REQUIRE(table_plan.replicated() == (table.sharding == Embedding::DATA_PARALLEL));
      if (table.sharding == Embedding::AUTO) {
        REQUIRE((sharding == Embedding::TABLE_WISE || sharding == Embedding::ROW_WISE));
      } else {
        REQUIRE(sharding == table.sharding);
      }
      CheckCover(table, table_plan, plan.world_size());
      CheckShape(table, table_plan, hosts);
    }
  }
}

}  // namespace
}  // namespace tessera
