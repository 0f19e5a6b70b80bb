#include "daemon/planner/planner.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "tests/daemon/planner/planner_case.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Catch::Matchers::WithinRel;

// Each tile as {row_begin, row_end, column_begin, column_end, rank}.
using Tiles = std::vector<std::vector<int64_t>>;

Tiles TilesIn(const v1::TablePlan& table) {
  Tiles tiles;
  for (const v1::Tile& tile : table.tiles()) {
    tiles.push_back(
        {tile.row_begin(), tile.row_end(), tile.column_begin(), tile.column_end(), tile.rank()});
  }
  return tiles;
}

Tiles TilesOf(int64_t rows, int dim, Embedding::Sharding sharding, const std::vector<int>& hosts) {
  Case single;
  single.AddTable(rows, dim, sharding);
  return TilesIn(single.PlanOn(hosts).tables(0));
}

std::vector<int> RanksOf(const v1::Replica& replica) {
  return {replica.ranks().begin(), replica.ranks().end()};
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

TEST_CASE_METHOD(Case, "sizes are 64-bit, and bytes may pass even that") {
  constexpr int64_t kHalf = int64_t{1} << 61;
  AddTable(2 * kHalf + 1, 128, Embedding::ROW_WISE);
  const v1::PlanReport report = On({.workers_per_host = {2}});
  CHECK(TilesIn(report.plan().tables(0)) ==
        Tiles{{0, kHalf + 1, 0, 128, 0}, {kHalf + 1, 2 * kHalf + 1, 0, 128, 1}});
  CHECK(report.forecast().places(1).host_bytes().tables() == 0x1p70);
}

TEST_CASE_METHOD(Case, "tiles are cut over the places and hosts of a replica") {
  parallel().set_replicas(2);
  AddTable(8, 4, Embedding::GRID);
  AddTable(8, 4, Embedding::DATA_PARALLEL);
  const v1::Plan contiguous = PlanOn({2, 2});
  CHECK(RanksOf(contiguous.replicas(1)) == std::vector{2, 3});
  CHECK(TilesIn(contiguous.tables(0)) == Tiles{{0, 4, 0, 4, 0}, {4, 8, 0, 4, 1}});
  CHECK(TilesIn(contiguous.tables(1)) == Tiles{{0, 8, 0, 4, 0}, {0, 8, 0, 4, 1}});

  parallel().set_replica_layout(v1::ParallelSpec::INTERLEAVED);
  const v1::Plan interleaved = PlanOn({2, 2});
  CHECK(RanksOf(interleaved.replicas(1)) == std::vector{1, 3});
  CHECK(TilesIn(interleaved.tables(0)) == Tiles{{0, 8, 0, 2, 0}, {0, 8, 2, 4, 1}});
  CHECK_THROWS_WITH(PlanOn({3}), ContainsSubstring("Use 2 or 4 workers"));
  CHECK_THROWS_AS(PlanOn({}), std::invalid_argument);
  CHECK_THROWS_AS(PlanOn({2, 0}), std::invalid_argument);
}

TEST_CASE_METHOD(Case, "the layout decides which traffic crosses hosts") {
  parallel().set_replicas(2);
  AddTable(1'000'000, 64, Embedding::ROW_WISE, 10);
  const auto seconds = [&] { return On(Gpus({2, 2}, 80, 80)).forecast().places(0).seconds(); };
  const v1::StepSeconds contiguous = seconds();
  parallel().set_replica_layout(v1::ParallelSpec::INTERLEAVED);
  const v1::StepSeconds interleaved = seconds();
  CHECK(contiguous.pooled_exchange() < interleaved.pooled_exchange());
  CHECK(contiguous.sync() > interleaved.sync());
  parallel().set_sync_interval_batches(0);
  CHECK(seconds().sync() == 0);
}

TEST_CASE_METHOD(Case, "auto deals equal tables out evenly and whole") {
  for (int table = 0; table < 12; ++table)
    AddTable(1'000'000, 16);
  const v1::Plan plan = PlanOn({3});
  std::vector<int> held(3);
  for (const v1::TablePlan& table : plan.tables()) {
    REQUIRE(table.sharding() == Embedding::TABLE_WISE);
    ++held[table.tiles(0).rank()];
  }
  CHECK(held == std::vector<int>(3, 4));
}

TEST_CASE_METHOD(Case, "a table with long bags is cut, in columns only if that changes nothing") {
  AddTable(1'000'000, 128, Embedding::AUTO, 200);
  optimizer().mutable_rowwise_adagrad();
  CHECK(PlanOn({4}).tables(0).sharding() == Embedding::ROW_WISE);

  // All ids fall into the first block of rows.
  std::vector<int64_t> ids(100'000);
  std::iota(ids.begin(), ids.end(), 0);
  data.tables[0] = SkewOf(ids, 1'000'000);
  CHECK(PlanOn({4}).tables(0).sharding() == Embedding::TABLE_WISE);
  optimizer().mutable_adagrad();
  CHECK(PlanOn({4}).tables(0).sharding() == Embedding::COLUMN_WISE);
}

TEST_CASE_METHOD(Case, "a slow link between hosts keeps a cut within one") {
  optimizer().mutable_rowwise_adagrad();
  AddTable(250'000'000, 128);
  const v1::PlanReport report = On(Gpus({4, 4, 4, 4}, 80, 80));
  CHECK(report.refusal().empty());
  CHECK(report.plan().tables(0).sharding() == Embedding::TABLE_ROW_WISE);
  CHECK_THAT(report.plan().tables(0).reason(), StartsWith("no worker has room"));
}

TEST_CASE_METHOD(Case, "tiny tables are copied, unless that would change the result") {
  for (int table = 0; table < 8; ++table)
    AddTable(10, 64);
  AddTable(1'000'000, 64);
  const auto copies = [&] {
    const v1::Plan plan = PlanOn({4});
    return std::ranges::count(plan.tables(), true, &v1::TablePlan::replicated);
  };
  // Three ranks have nothing else to do, and may as well own a table each.
  REQUIRE(copies() >= 5);
  SECTION("replicas") {
    parallel().set_replicas(2);
  }
  SECTION("semi_sync") {
    parallel().set_pipeline(v1::ParallelSpec::SEMI_SYNC);
  }
  SECTION("moment scaling") {
    optimizer().mutable_adagrad()->set_moment_scaling(true);
  }
  CHECK(copies() == 0);
}

TEST_CASE("skew is measured, and extended to other counts") {
  constexpr int64_t kRows = 100'000;
  std::mt19937 random(1);
  // Half of the ids are row 70,000, and the rest are even.
  const auto draw = [&](int count) {
    std::vector<int64_t> ids(count);
    for (int64_t& id : ids)
      id = random() % 2 == 0 ? 70'000 : random() % kRows;
    return ids;
  };
  const IdSkew skew = SkewOf(draw(8000), kRows);
  CHECK_THAT(skew.of_ids.ShareBefore(0.5), WithinRel(0.25, 0.1));
  CHECK_THAT(skew.of_ids.ShareBefore(0.70001) - skew.of_ids.ShareBefore(0.7), WithinRel(0.5, 0.1));
  CHECK_THAT(skew.of_distinct.ShareBefore(0.5), WithinRel(0.5, 0.1));
  for (const int count : {1000, 32'000}) {
    const std::vector<int64_t> ids = draw(count);
    const double distinct = std::ssize(std::set(ids.begin(), ids.end()));
    CHECK_THAT(skew.DistinctAmong(count, kRows), WithinRel(distinct, 0.1));
  }
  CHECK(skew.DistinctAmong(1e12, kRows) <= kRows);
}

TEST_CASE_METHOD(Case, "a job that cannot fit is told the table, the shortfall and remedies") {
  optimizer().mutable_adagrad();
  AddTable(1000, 128);
  AddTable(40'000'000, 128);
  const v1::PlanReport report = On(Gpus({2}, 16, 15.2));
  CHECK(report.refused_table() == "t1");
  CHECK_THAT(report.refusal(), StartsWith("table \"t1\" needs 38.1 GiB with its Adagrad state"));
  CHECK_THAT(report.refusal(), ContainsSubstring("has 15.2 GiB free: 4.9 GiB too little"));
  CHECK_THAT(report.refusal(), ContainsSubstring("Use rowwise_adagrad (10.7 GiB)"));
  CHECK_THAT(report.refusal(), ContainsSubstring("at least 3 workers"));
  CHECK_THAT(report.refusal(), ContainsSubstring("Not enough alone: `dtype: bf16` tables"));

  CHECK(On(Gpus({3}, 16, 15.2)).refusal().empty());
  optimizer().mutable_rowwise_adagrad();
  CHECK(On(Gpus({2}, 16, 15.2)).refusal().empty());
}

TEST_CASE_METHOD(Case, "a table is cut to fit what other programs have left") {
  optimizer().mutable_rowwise_adagrad();
  AddTable(80'000'000, 128);
  REQUIRE(On(Gpus({1, 1}, 64, 64)).plan().tables(0).tiles_size() == 1);
  const v1::PlanReport report = On(Gpus({1, 1}, 64, 30));
  CHECK(report.refusal().empty());
  CHECK(report.plan().tables(0).tiles_size() == 2);
  CHECK(report.forecast().memories(0).total_bytes() == 64 * kGibibyte);
}

TEST_CASE_METHOD(Case, "buffers are blamed where they are the larger part") {
  AddTable(1000, 128, Embedding::AUTO, 1000);
  job.mutable_train()->set_batch_size(100'000);
  const v1::PlanReport report = On(Gpus({1}, 40, 40));
  CHECK_THAT(report.refusal(), StartsWith("the batches in flight would take"));
  CHECK_THAT(report.refusal(), ContainsSubstring("Use half the train.batch_size"));
}

TEST_CASE("random tables that take two thirds of the memory fit, whatever is free beyond that") {
  for (int seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<double> sizes(1 + random() % 20);
    for (double& size : sizes)
      size = 1 << (random() % 10);
    const double rows_in_unit =
        320 * kGibibyte * 2 / 3 / 512 / std::reduce(sizes.begin(), sizes.end());
    Case full;
    for (const double size : sizes)
      full.AddTable(size * rows_in_unit, 128, Embedding::AUTO, 1 + random() % 50);
    const v1::PlanReport report = full.On(Gpus({2, 2}, 80, 80));
    REQUIRE(report.refusal().empty());
    const v1::PlanReport tighter = full.On(Gpus({2, 2}, 80, 73));
    REQUIRE(tighter.refusal().empty());
    REQUIRE(tighter.plan().SerializeAsString() == report.plan().SerializeAsString());
  }
}

TEST_CASE_METHOD(Case, "a plan for thousands of tables and workers stays small, or is refused") {
  for (int table = 0; table < 4000; ++table)
    AddTable(int64_t{10} << (table % 24), 64, Embedding::AUTO, 1 + table % 97);
  const v1::PlanReport report = On(Gpus(std::vector(128, 8), 80, 80));
  CHECK(report.refusal().empty());
  CHECK(ForWorkers(report.plan()).ByteSizeLong() < 4 << 20);

  for (v1::FeatureSpec& feature : *job.mutable_features())
    feature.mutable_embedding()->set_sharding(Embedding::ROW_WISE);
  CHECK_THAT(On(Gpus(std::vector(256, 8), 80, 80)).refusal(), ContainsSubstring("8192000 tiles"));
}

// Each feature as "NAME yes|no MODULE...".
std::vector<std::string> Fates(const v1::Plan& plan) {
  std::vector<std::string> fates;
  for (const v1::FeaturePlan& feature : plan.features()) {
    std::string& fate = fates.emplace_back(feature.name() + (feature.pipelined() ? " yes" : " no"));
    for (const v1::Obstacle& obstacle : feature.obstacles()) {
      fate += " " + (obstacle.module().empty() ? "-" : obstacle.module());
      REQUIRE((!obstacle.why().empty() && !obstacle.remedy().empty()));
    }
  }
  return fates;
}

TEST_CASE_METHOD(Case, "each feature is told what keeps it in its step") {
  using Strings = std::vector<std::string>;
  v1::FeatureSpec& chosen = AddTable(10, 4);
  chosen.add_transforms()->mutable_position_weights()->set_max_length(5);
  chosen.add_transforms()->mutable_top_k()->set_k(2);
  AddFeature("beside");
  AddTable(10, 4).add_transforms()->mutable_position_weights()->set_max_length(5);
  v1::FeatureSpec& plain = AddTable(10, 4);

  const v1::Plan plan = PlanOn({2});
  CHECK(plan.tables(0).timing() == v1::TIMING_IN_STEP);
  CHECK(plan.tables(1).timing() == v1::TIMING_LOOKUP_IN_STEP);
  CHECK(plan.tables(2).timing() == v1::TIMING_AHEAD);
  CHECK(Fates(plan) == Strings{"t0 no t0.top_k", "beside no t0.top_k", "t1 yes", "t2 yes"});
  CHECK_THAT(plan.features(1).obstacles(0).remedy(), ContainsSubstring("a table of its own"));

  SECTION("semi_sync") {
    parallel().set_pipeline(v1::ParallelSpec::SEMI_SYNC);
    CHECK(Fates(PlanOn({2}))[2] == "t1 yes t1.position_weights");
    CHECK(Fates(PlanOn({2}))[3] == "t2 yes");
  }
  SECTION("base") {
    parallel().set_pipeline(v1::ParallelSpec::BASE);
    CHECK(Fates(PlanOn({2}))[3] == "t2 no -");
  }
  SECTION("pipeline_postproc") {
    parallel().set_pipeline_postproc(false);
    CHECK(!PlanOn({2}).prepares_in_step());
    plain.add_transforms()->mutable_truncate()->set_max_length(3);
    CHECK(PlanOn({2}).prepares_in_step());
    CHECK(Fates(PlanOn({2}))[2] == "t1 no t2.truncate");
    CHECK(Fates(PlanOn({2}))[3] == "t2 no t2.truncate");
  }
}

void CheckCover(const Embedding& table, const v1::TablePlan& plan, int world_size) {
  std::vector<int> covers(table.rows() * table.dim());
  std::set<int> owners;
  for (const v1::Tile& tile : plan.tiles()) {
    owners.insert(tile.rank());
    for (int64_t row = tile.row_begin(); row < tile.row_end(); ++row) {
      for (int column = tile.column_begin(); column < tile.column_end(); ++column) {
        ++covers.at(row * table.dim() + column);
      }
    }
  }
  REQUIRE(covers == std::vector<int>(covers.size(), plan.replicated() ? world_size : 1));
  REQUIRE(std::ssize(owners) == plan.tiles_size());
  REQUIRE(*owners.begin() >= 0);
  REQUIRE(*owners.rbegin() < world_size);
}

void CheckShape(const Embedding& table, const v1::TablePlan& plan, const std::vector<int>& hosts) {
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
      expected_tiles = expected_slices = std::min(world_size, table.dim());
      break;
    case Embedding::TABLE_COLUMN_WISE:
      expected_tiles = expected_slices = std::min(host_size, table.dim());
      break;
    case Embedding::TABLE_ROW_WISE:
      expected_tiles = host_size;
      break;
    case Embedding::GRID:
      expected_slices = std::min(static_cast<int>(hosts.size()), table.dim());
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
    Case mixed;
    for (int tables = between(1, 8); tables > 0; --tables) {
      const auto sharding =
          static_cast<Embedding::Sharding>(between(Embedding::AUTO, Embedding::DATA_PARALLEL));
      mixed.AddTable(between(1, 30), between(1, 12), sharding, between(0, 50));
    }

    const v1::Plan plan = mixed.PlanOn(hosts);
    REQUIRE(plan.world_size() == std::reduce(hosts.begin(), hosts.end()));
    REQUIRE(plan.replicas(0).ranks_size() == plan.world_size());
    REQUIRE(plan.tables_size() == mixed.job.features_size());
    for (int index = 0; index < plan.tables_size(); ++index) {
      const Embedding& table = mixed.job.features(index).embedding();
      const v1::TablePlan& table_plan = plan.tables(index);
      REQUIRE(table_plan.name() == table.table());
      REQUIRE(table_plan.replicated() == (table_plan.sharding() == Embedding::DATA_PARALLEL));
      REQUIRE(table_plan.sharding() != Embedding::AUTO);
      if (table.sharding() != Embedding::AUTO) REQUIRE(table_plan.sharding() == table.sharding());
      CheckCover(table, table_plan, plan.world_size());
      CheckShape(table, table_plan, hosts);
    }
    const v1::PlanReport again =
        MakePlanLike(plan, mixed.job, mixed.data, {.workers_per_host = hosts});
    REQUIRE(again.plan().SerializeAsString() == plan.SerializeAsString());
  }
}

}  // namespace
}  // namespace tessera
