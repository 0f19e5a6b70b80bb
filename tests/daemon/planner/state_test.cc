// What the planner makes of sharded dense state, of checkpoints, and of earlier plans.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <limits>
#include <stdexcept>

#include "pipeline/model/model_tree.h"
#include "tests/daemon/planner/planner_case.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Catch::Matchers::WithinRel;

// With Adam, and so many square layers.
struct WideCase : Case {
  WideCase(int layers, int width) {
    AddTable(1000, 64);
    job.add_features()->add_columns("price");
    job.mutable_optimizer()->mutable_dense()->mutable_adam();
    v1::ModelSpec::DcnV2& dcn = *job.mutable_model()->mutable_dcn_v2();
    dcn.add_bottom(64);
    dcn.set_cross_layers(3);
    dcn.set_rank(256);
    dcn.clear_top();
    dcn.mutable_top()->Resize(layers + 1, width);
    dcn.add_top(1);
  }

  void Shard(int64_t unit_size = 1 << 20) {
    parallel().set_dense(v1::ParallelSpec::SHARDED);
    parallel().set_dense_unit_size(unit_size);
  }
};

Hardware OneHost(int workers, double free_gibibytes) {
  Hardware hardware = {.workers_per_host = {workers}};
  hardware.memories.push_back(
      {"the host", false, 64 * kGibibyte, free_gibibytes * kGibibyte, std::vector<int>(workers)});
  std::iota(hardware.memories[0].ranks.begin(), hardware.memories[0].ranks.end(), 0);
  return hardware;
}

TEST_CASE("sharded dense memory is that of the trainer's own layout") {
  const int ranks = GENERATE(1, 2, 8);
  const int64_t unit_size = GENERATE(1, 600'000, 1 << 30);
  WideCase wide(12, 500);
  wide.Shard(unit_size);
  const ParameterLayout layout(*ModelTreeOf(wide.job)->architecture(), {ranks, unit_size});
  const double floats = 4 * layout.held_size() + 2 * layout.largest_sharded_unit();
  CHECK_THAT(wide.On(Gpus({ranks}, 80, 80)).forecast().places(0).gpu_bytes().dense_model(),
             WithinRel(4 * floats, 0.002));
}

TEST_CASE("sharding moves half as many dense bytes again") {
  WideCase wide(40, 8192);
  const auto seconds = [&] {
    return wide.On(Gpus({8}, 80, 80)).forecast().places(0).seconds().dense_reduce();
  };
  const double replicated = seconds();
  wide.Shard();
  CHECK_THAT(seconds() / replicated, WithinRel(1.5, 0.02));
}

TEST_CASE("a shortage suggests sharded dense layers where they help") {
  WideCase wide(40, 8192);
  const std::string refusal = wide.On(Gpus({4}, 40, 30)).refusal();
  CHECK_THAT(refusal, StartsWith("the dense model would take"));
  CHECK_THAT(refusal, ContainsSubstring("Use `parallel.dense: sharded`"));
  CHECK_THAT(wide.On(Gpus({1}, 40, 30)).refusal(), !ContainsSubstring("sharded"));
  wide.Shard();
  CHECK(wide.On(Gpus({4}, 40, 30)).refusal().empty());
}

TEST_CASE_METHOD(Case, "checkpoints take a bit for each row") {
  AddTable(8'000'000, 4);
  const auto process_bytes = [&] {
    return On(Gpus({1}, 80, 80)).forecast().places(0).gpu_bytes().process();
  };
  const double before = process_bytes();
  job.mutable_features(0)->mutable_embedding()->set_rows(16'000'000);
  CHECK(process_bytes() - before == 1'000'000);
}

TEST_CASE_METHOD(Case, "snapshots get most of the spare host memory, unless the job says") {
  AddTable(10'000'000, 64);
  const v1::PlanReport report = On(OneHost(4, 20));
  const double spare = 20 * kGibibyte - report.forecast().memories(0).needed_bytes();
  CHECK_THAT(4.0 * report.plan().snapshot_bytes(), WithinRel(0.75 * spare, 1e-6));
  CHECK(On(OneHost(4, 1)).plan().snapshot_bytes() == 0);
  CHECK(On(Gpus({2}, 80, 80)).plan().snapshot_bytes() == std::numeric_limits<int64_t>::max());
  job.mutable_checkpoint()->set_snapshot_bytes(0);
  CHECK(On(OneHost(4, 20)).plan().snapshot_bytes() == 0);
}

TEST_CASE_METHOD(Case, "an earlier plan keeps its tiles, and is checked against today's memory") {
  optimizer().mutable_rowwise_adagrad();
  AddTable(80'000'000, 128);
  const v1::Plan earlier = On(Gpus({1, 1}, 64, 64)).plan();
  REQUIRE(On(Gpus({1, 1}, 64, 30)).refusal().empty());
  const v1::PlanReport report = MakePlanLike(earlier, job, data, Gpus({1, 1}, 64, 30));
  CHECK(report.plan().tables(0).tiles_size() == 1);
  CHECK(report.refused_table() == "t0");
}

TEST_CASE_METHOD(Case, "an earlier plan for another job, or a damaged one, is refused") {
  AddTable(9, 4, Embedding::ROW_WISE);
  const Hardware hardware = {.workers_per_host = {2}};
  v1::Plan plan = On(hardware).plan();
  v1::TablePlan& table = *plan.mutable_tables(0);
  const int fault = GENERATE(0, 1, 2, 3, 4, 5, 6);
  CAPTURE(fault);
  if (fault == 0) plan.set_world_size(3);
  if (fault == 1) table.set_name("other");
  if (fault == 2) table.mutable_tiles(1)->set_rank(2);
  if (fault == 3) table.mutable_tiles(1)->set_row_end(8);
  if (fault == 4) table.clear_tiles();
  if (fault == 5) table.set_sharding(Embedding::AUTO);
  if (fault == 6) parallel().set_replicas(2);
  CHECK_THROWS_AS(MakePlanLike(plan, job, data, hardware), std::invalid_argument);
}

}  // namespace
}  // namespace tessera
