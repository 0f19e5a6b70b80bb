// Labels, groups, keyed ids and the held-out split.

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>
#include <random>
#include <set>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;

Batch Read(const std::string& bytes, const JobText& job, const ReadLimits& limits = {}) {
  const Folder folder;
  return ReadAll(Open({folder.Write("a", bytes)}, job, limits));
}

int64_t Xxh3(const std::string& text) {
  return static_cast<int64_t>(XXH3_64bits(text.data(), text.size()));
}

TEST_CASE("Each head has its own label") {
  const std::string heads = R"(model { graph {
      heads { label: 'click' }
      heads { name: 'liked' label: 'stars' threshold: 4 }
      heads { label: 'stars' loss: SQUARED_ERROR } } })";
  const Batch batch =
      Read("click,stars,x\nyes,4,1\nno,-3.5,2\nno,,3\nmaybe,1,4\nno,1e39,5\nyes,3.5,6\n",
           {Dense("x") + heads, "", ""});
  CHECK(batch.labels == Floats{1, 1, 4, 0, 0, -3.5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 3.5});
  CHECK(batch.dense == Floats{1, 2, 0, 0, 0, 6});
  CHECK_THAT(batch.bad_row_samples.at(0),
             ContainsSubstring(R"(line 4, column "stars": the label "" is not a finite number)"));
  CHECK_THAT(batch.bad_row_samples.at(1), ContainsSubstring(R"(the label "maybe")"));
}

TEST_CASE("Without a label, every row is a positive") {
  const Batch batch = Read("x\n1\n2\n", {Sparse("x", 3) + "model { two_tower {} }", "", ""});
  CHECK(batch.labels == Floats{1, 1});
  CHECK(batch.dense.empty());
}

TEST_CASE("A threshold cuts text and 32-bit floats at the same place") {
  const JobText job = {Dense("y"), "label_threshold: 3.3"};
  CHECK(Read("y\n3.2\n3.3\n10\n-1\n", job).labels == Floats{0, 1, 1, 0});
  CHECK(Read(ParquetBytes({{"y", arrow::float32(), "[3.2, 3.3, 10, -1]"}}), job).labels ==
        Floats{0, 1, 1, 0});
}

TEST_CASE("The classes are -1 and 1 or from 0 to 1 in all files, whichever a rank reads") {
  const Folder folder;
  folder.Write("a.csv", "y,x\n1,1\n1,1\n");
  folder.Write("b.parquet",
               ParquetBytes({{"y", arrow::int8(), "[-1, 1]"}, {"x", arrow::int8(), "[1, 1]"}}));
  CHECK(ReadAll(Open({folder.path()}, {Dense("x")})).labels == Floats{1, 1, 0, 1});
  folder.Write("c.csv", "y,x\n0,1\n");
  const Dataset dataset = Open({folder.path()}, {Dense("x")}, {.resident_bytes = 0});
  const Batch last = ReadSteps(dataset, {.batch_size = 1, .first_step = 4, .end_step = 5}).front();
  CHECK_THAT(last.bad_row_samples.at(0),
             ContainsSubstring("c.csv, line 2") && ContainsSubstring("other labels are -1 and 1"));
}

TEST_CASE("A batch counts all bad rows, and describes the first few") {
  const Batch batch = Read("y,x\n2,1\n3,1\n1,1\n4,1\n5,1\n6,1\n7,1\n", {Dense("x")});
  CHECK(batch.bad_rows == 6);
  REQUIRE(batch.bad_row_samples.size() == kBadRowSamples);
  CHECK_THAT(batch.bad_row_samples.back(), ContainsSubstring("line 7"));
}

TEST_CASE("Groups follow their rows, and are the same in any format") {
  const Folder folder;
  folder.Write("a.csv", "y,x,user\n1,0,7\n1,1,8.0\n1,2,\n9,3,7\n");
  folder.Write("b.parquet", ParquetBytes({{"y", arrow::int8(), "[1, 1, 1]"},
                                          {"x", arrow::int8(), "[4, 5, 6]"},
                                          {"user", arrow::uint16(), "[8, null, 7]"}}));
  const Dataset dataset = Open({folder.path()}, {Dense("x"), "group: 'user'"});
  const Batch all = ReadAll(dataset);
  const auto seven = static_cast<uint64_t>(Xxh3("7"));
  const auto eight = static_cast<uint64_t>(Xxh3("8"));
  const uint64_t none = all.groups.at(2);
  CHECK(all.groups == std::vector<uint64_t>{seven, eight, none, 0, eight, none, seven});
  const Batch mixed = ReadSteps(dataset, {.batch_size = 7, .end_step = 1, .shuffle = true}).front();
  for (int row = 0; row < 7; ++row) {
    const size_t place = mixed.weights[row] > 0 ? static_cast<size_t>(mixed.dense[row]) : 3;
    CHECK(mixed.groups.at(row) == all.groups[place]);
  }
}

TEST_CASE("A keyed table gets whole tokens, whatever comes before it") {
  const auto keyed = [](const std::string& column, const std::string& fields) {
    return Sparse(column, 2, fields, "keyed {}");
  };
  const std::string features =
      keyed("a", "") + Sparse("a", 5, "transforms { hash {} }") +
      keyed("b",
            "separator: '|' transforms { hash {} } transforms { truncate { max_length: 1 } }") +
      keyed("n", "transforms { bucketize { boundaries: [1, 2, 3] } }") + keyed("an", "") +
      "postproc { name: 'an' inputs: ['a', 'n'] outputs: 'an' transform { cross {} } }";
  const Batch batch = Read("y,a,b,n\n1,u1,x|y,7\n1,,-5.0,0\n", {features});
  CHECK(batch.bad_rows + batch.dropped_ids + batch.wrapped_ids == 0);
  CHECK(BagsOf(batch.sparse[0]) == BagList{{Xxh3("u1")}, {}});
  CHECK(BagsOf(batch.sparse[1]) == BagList{{Xxh3Row("u1", 5)}, {}});
  CHECK(BagsOf(batch.sparse[2]) == BagList{{Xxh3("x")}, {Xxh3("-5")}});
  CHECK(BagsOf(batch.sparse[3]) == BagList{{Xxh3("3")}, {Xxh3("0")}});
  const std::array<int64_t, 2> pair = {Xxh3("u1"), Xxh3("7")};
  const auto crossed = static_cast<int64_t>(XXH3_64bits(pair.data(), sizeof(pair)));
  CHECK(BagsOf(batch.sparse[4]) == BagList{{crossed}, {}});
}

constexpr int kLogRows = 600;
constexpr int kUsers = 97;

// Row r has x = r, the user r % kUsers, and the list [r, r].
void WriteLog(const Folder& folder, int text_rows) {
  std::string text = "y,x,user,list\n";
  std::array<std::vector<std::string>, 4> columns;
  for (int row = 0; row < kLogRows; ++row) {
    if (row < text_rows) {
      text += fmt::format("1,{0},{1},{0}|{0}\n", row, row % kUsers);
      continue;
    }
    columns[0].emplace_back("1");
    columns[1].push_back(std::to_string(row));
    columns[2].push_back(std::to_string(row % kUsers));
    columns[3].push_back(fmt::format("[{0}, {0}]", row));
  }
  const auto json = [&](int column) {
    return fmt::format("[{}]", fmt::join(columns[column], ","));
  };
  folder.Write("a.csv.gz", Gzip(text));
  folder.Write("b.parquet", ParquetBytes({{"y", arrow::int8(), json(0)},
                                          {"x", arrow::int32(), json(1)},
                                          {"user", arrow::int64(), json(2)},
                                          {"list", arrow::list(arrow::int32()), json(3)}},
                                         {.group_rows = 150, .page_bytes = 64}));
}

Dataset OpenSide(const Folder& folder, const std::string& split, Split side,
                 const ReadLimits& limits = {}, int seed = 0) {
  const std::string features =
      Dense("x") + Sparse("list", kLogRows, "separator: '|'") + fmt::format("seed: {}", seed);
  return Open({folder.path()}, {features, "split { " + split + " }"}, limits, side);
}

// One epoch's rows, in the order of the global batches.
Floats ReadEpoch(const Dataset& dataset, ReadPlan plan) {
  plan.end_step = (dataset.rows() + plan.batch_size - 1) / plan.batch_size;
  std::vector<Floats> steps(plan.end_step - plan.first_step);
  for (plan.rank = 0; plan.rank < plan.world_size; ++plan.rank) {
    const std::vector<Batch> batches = ReadSteps(dataset, plan);
    for (size_t step = 0; step < steps.size(); ++step) {
      const Batch& batch = batches[step];
      BagList lists;
      for (const float row : batch.dense) {
        steps[step].push_back(row);
        lists.emplace_back(2, static_cast<int64_t>(row));
      }
      REQUIRE(BagsOf(batch.sparse[0]) == lists);
    }
  }
  Floats rows;
  for (const Floats& step : steps) {
    rows.insert(rows.end(), step.begin(), step.end());
  }
  return rows;
}

TEST_CASE("Every row is on one side of a split, whatever the files, blocks, ranks and first step") {
  std::mt19937 random(5);
  const Folder plain;
  WriteLog(plain, kLogRows);
  for (const std::string split :
       {"fraction: 0.2", "fraction: 0.3 column: 'user'", "column: 'user' values: ['3', '50.0']",
        "column: 'x' at_least: 450"}) {
    CAPTURE(split);
    Floats both;
    for (const Split side : {Split::kTrain, Split::kEval}) {
      const Floats expected = ReadAll(OpenSide(plain, split, side)).dense;
      both.insert(both.end(), expected.begin(), expected.end());
      const Folder folder;
      WriteLog(folder, static_cast<int>(random() % kLogRows));
      const Dataset dataset = OpenSide(folder, split, side,
                                       {.resident_bytes = 0,
                                        .shuffle_bytes = 10'000,
                                        .parquet_block_rows = 40,
                                        .text_block_bytes = 500});
      CHECK(dataset.rows() == std::ssize(expected));
      CHECK(ReadEpoch(dataset, {.batch_size = 10, .world_size = 3}) == expected);
      const Floats mixed = ReadEpoch(dataset, {.batch_size = 10, .shuffle = true});
      CHECK(mixed != expected);
      CHECK(std::ranges::is_permutation(mixed, expected));
      CHECK(ReadEpoch(dataset,
                      {.batch_size = 10, .first_step = 1, .world_size = 4, .shuffle = true}) ==
            Floats(mixed.begin() + 10, mixed.end()));
    }
    Floats all(kLogRows);
    std::iota(all.begin(), all.end(), 0);
    CHECK(std::ranges::is_permutation(both, all));
  }
}

TEST_CASE("A split holds out the rows that it names") {
  const Folder folder;
  WriteLog(folder, 250);
  const auto held_out = [&](const std::string& split, int seed = 0) {
    return ReadAll(OpenSide(folder, split, Split::kEval, {}, seed)).dense;
  };
  CHECK(held_out("column: 'x' at_least: 597") == Floats{597, 598, 599});
  CHECK(held_out("column: 'user' values: '96'") == Floats{96, 193, 290, 387, 484, 581});
  // Four standard deviations.
  CHECK(std::abs(std::ssize(held_out("fraction: 0.2")) - 120) < 40);
  CHECK(held_out("fraction: 0.2") != held_out("fraction: 0.2", /*seed=*/1));

  const Floats rows = held_out("fraction: 0.5 column: 'user'");
  std::set<int> users;
  for (const float row : rows) {
    users.insert(static_cast<int>(row) % kUsers);
  }
  CHECK(std::abs(std::ssize(users) - 48) < 20);
  for (int row = 0; row < kLogRows; ++row) {
    CHECK(std::ranges::binary_search(rows, row) == users.contains(row % kUsers));
  }

  CHECK_THROWS_WITH(held_out("column: 'user' values: 'test'"),
                    ContainsSubstring("holds out none of the 600 rows"));
  CHECK_THROWS_WITH(OpenSide(folder, "column: 'x' at_least: 0", Split::kTrain),
                    ContainsSubstring("holds out all of the 600 rows"));
}

TEST_CASE("A row whose place in a split is in doubt is bad") {
  const Batch batch = Read("y,x,day\n1,1,1\n1,2,\n1,3,soon\n1,4,9\n",
                           {Dense("x"), "split { column: 'day' at_least: 5 }"});
  CHECK(batch.dense == Floats{1, 2, 0});
  CHECK_THAT(batch.bad_row_samples.at(0),
             ContainsSubstring(R"(line 4, column "day": "soon" is not a number to compare)"));
}

}  // namespace
}  // namespace tessera
