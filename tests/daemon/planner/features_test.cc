// What the planner makes of sequences, tables' own optimizers, keyed tables and two towers.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>
#include <vector>

#include "pipeline/embedding/pooled_layout.h"
#include "pipeline/keyed/keyed_config.h"
#include "tests/daemon/planner/planner_case.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Catch::Matchers::WithinRel;

TEST_CASE_METHOD(Case, "a sequence's pooled buffers are those of the trainer's own layout") {
  constexpr int kRanks = 4;
  const int64_t rows = GENERATE(3000, 10'000'000);
  const auto sharding = GENERATE(Embedding::TABLE_WISE, Embedding::ROW_WISE, Embedding::COLUMN_WISE,
                                 Embedding::DATA_PARALLEL);
  CAPTURE(rows, sharding);
  Unpool(AddTable(rows, 64, sharding, 20), 50);
  const v1::PlanReport report = On(Gpus({kRanks}, 80, 80));

  TiledTable table = {.rows = rows, .dim = 64, .replicated = report.plan().tables(0).replicated()};
  for (const v1::Tile& tile : report.plan().tables(0).tiles()) {
    table.tiles.push_back(
        {tile.row_begin(), tile.row_end(), tile.column_begin(), tile.column_end(), tile.rank()});
  }
  const Tiling tiling = {kRanks, {table}, {{.pooling = Pooling::kNone, .max_length = 50}}};
  for (int rank = 0; rank < kRanks; ++rank) {
    const Route route(tiling, rank, 0);
    const double floats = 2 * PooledLayout(route).LargestSize(job.train().batch_size() / kRanks);
    CHECK_THAT(report.forecast().places(rank).gpu_bytes().pooled(), WithinRel(4 * floats, 0.01));
  }
}

TEST_CASE_METHOD(Case, "a sequence's exchange follows its distinct ids, and a row cut adds none") {
  v1::FeatureSpec& feature = AddTable(100'000'000, 64, Embedding::TABLE_WISE, 50);
  Unpool(feature, 50);
  const auto seconds = [&] {
    const v1::PlanReport report = On({.workers_per_host = {4}});
    double sum = 0;
    for (const v1::PlaceForecast& place : report.forecast().places()) {
      sum += place.seconds().pooled_exchange();
    }
    return sum;
  };
  const double whole = seconds();
  feature.mutable_embedding()->set_sharding(Embedding::ROW_WISE);
  CHECK_THAT(seconds(), WithinRel(whole, 0.01));
  feature.mutable_embedding()->set_rows(1000);
  CHECK(seconds() < whole / 10);
}

TEST_CASE_METHOD(Case, "a shortage suggests shorter sequences where they help") {
  Unpool(AddTable(1000, 256, Embedding::AUTO, 10), 4000);
  CHECK_THAT(On(Gpus({1}, 24, 24)).refusal(), ContainsSubstring("sequences of half the length"));
}

TEST_CASE_METHOD(Case, "each table has the state of its own optimizer") {
  optimizer().mutable_adam();
  AddTable(1000, 16);
  AddTable(100, 16).mutable_embedding()->mutable_optimizer()->mutable_partial_rowwise_lamb();
  AddTable(10, 16).mutable_embedding()->mutable_optimizer()->mutable_sgd();
  CHECK(On({.workers_per_host = {1}}).forecast().places(0).host_bytes().optimizer_state() ==
        4 * (1000 * 32 + 100 * 17));
}

TEST_CASE_METHOD(Case, "auto cuts no columns under a table's own per-row state or norm") {
  Embedding& table = *AddTable(1'000'000, 128, Embedding::AUTO, 200).mutable_embedding();
  // All ids fall into the first block of rows.
  std::vector<int64_t> ids(100'000);
  std::iota(ids.begin(), ids.end(), 0);
  data.tables[0] = SkewOf(ids, 1'000'000);
  optimizer().mutable_rowwise_adagrad();
  table.mutable_optimizer()->mutable_adam();
  REQUIRE(PlanOn({4}).tables(0).sharding() == Embedding::COLUMN_WISE);

  optimizer().mutable_adam();
  const int kind = GENERATE(0, 1, 2, 3);
  if (kind == 0) table.mutable_optimizer()->mutable_rowwise_adagrad();
  if (kind == 1) table.mutable_optimizer()->mutable_partial_rowwise_adam();
  if (kind == 2) table.mutable_optimizer()->mutable_lamb();
  if (kind == 3) table.mutable_optimizer()->mutable_partial_rowwise_lamb();
  CHECK(PlanOn({4}).tables(0).sharding() == Embedding::TABLE_WISE);
  table.set_sharding(Embedding::COLUMN_WISE);
  CHECK(PlanOn({4}).tables(0).tiles_size() == 4);
}

TEST_CASE_METHOD(Case, "a keyed table's map lies in the host's memory, in equal shares") {
  AddTable(100'000'000, 4).mutable_embedding()->mutable_keyed()->set_admit_after(1);
  Hardware hardware = Gpus({2}, 80, 80);
  const v1::PlaceForecast place = On(hardware).forecast().places(1);
  CHECK_THAT(place.host_bytes().key_maps(), WithinRel(KeyMapBytes(KeyedConfigOf(job)) / 2, 1e-6));
  CHECK(place.gpu_bytes().key_maps() == 0);
  hardware.memories.push_back({"the host", false, 8 * kGibibyte, 4 * kGibibyte, {0, 1}});
  CHECK_THAT(On(hardware).refusal(), StartsWith("the keyed tables' maps of ids would take"));
}

TEST_CASE_METHOD(Case, "the samples that wait for their groups are shared among the ranks") {
  AddTable(1000, 4);
  data.eval.rows = 1e8;
  const auto bytes = [&] {
    return On({.workers_per_host = {4}}).forecast().places(0).host_bytes().metrics();
  };
  const double without_groups = bytes();
  job.mutable_data()->set_group("user");
  CHECK(bytes() - without_groups == 24 * 1e8 / 4);
}

TEST_CASE_METHOD(Case, "two towers keep the items of the whole batch on every rank") {
  AddTable(1000, 64);
  AddTable(1000, 64);
  v1::ModelSpec::TwoTower& towers = *job.mutable_model()->mutable_two_tower();
  towers.mutable_query()->add_inputs("t0");
  towers.mutable_item()->add_inputs("t1");
  towers.add_item_id("t1");
  towers.set_temperature(1);
  const v1::PlanReport report = On(Gpus({4096}, 80, 80));
  CHECK(report.forecast().places(0).gpu_bytes().activations() > 4 * 2 * 4096 * 64);
}

}  // namespace
}  // namespace tessera
