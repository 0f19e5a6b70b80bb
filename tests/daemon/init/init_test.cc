#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/init/draft.h"
#include "daemon/init/draft_text.h"
#include "daemon/init/looks.h"
#include "daemon/init/value_counts.h"
#include "daemon/spec/job_file.h"
#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;

// What a row's cells are made of. Its label follows `taste` and `size`.
struct Row {
  int index = 0;
  int taste = 0;  // One of 300, each with a leaning of its own.
  int size = 0;   // Below 300; the larger, the likelier is a 1.
  int label = 0;
  int noise = 0;  // Below a million.
};

using Columns = std::vector<std::pair<std::string, std::function<std::string(const Row&)>>>;

std::string Quoted(const std::string& text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    quoted.append(letter == '"' ? 2 : 1, letter);
  }
  return quoted + '"';
}

// With the label `y` and a usable `shop` in front of `columns`.
std::string Csv(const Columns& columns, int rows = 4000) {
  std::string text = "y,shop";
  for (const auto& [name, cell] : columns) {
    text += "," + Quoted(name);
  }
  std::mt19937 random(7);
  const auto below = [&random](int limit) { return static_cast<int>(random() % limit); };
  for (int index = 0; index < rows; ++index) {
    Row row = {.index = index, .taste = below(300), .size = below(300), .noise = below(1'000'000)};
    row.label = below(600) < row.size + (row.taste % 2) * 300 ? 1 : 0;
    text += fmt::format("\n{},s{}", row.label, below(9));
    for (const auto& [name, cell] : columns) {
      text += "," + cell(row);
    }
  }
  return text + "\n";
}

JobDraft DraftOf(const std::string& csv, InitOptions options = {}) {
  const ScratchFolder folder;
  options.data = {folder.Write("data.csv", csv)};
  if (options.label.empty()) options.label = "y";
  return DraftJob(options);
}

const v1::FeatureSpec& FeatureOf(const JobDraft& draft, std::string_view column) {
  const auto& features = draft.job.features();
  const auto feature = std::ranges::find_if(
      features, [&](const v1::FeatureSpec& each) { return each.columns(0) == column; });
  REQUIRE(feature != features.end());
  return *feature;
}

// "dense", "id", "list at SEPARATOR", or why the column `name` is left out.
std::string RoleIn(const JobDraft& draft, const std::string& name) {
  for (const std::string& line : draft.left_out) {
    if (line.starts_with('"' + name + "\": ")) return line;
  }
  const v1::FeatureSpec& feature = FeatureOf(draft, name);
  if (!feature.has_embedding()) return "dense";
  return feature.separator().empty() ? "id" : "list at " + feature.separator();
}

TEST_CASE("each column gets the role that its name, its cells and the labels suggest") {
  using R = const Row&;
  const auto text = [](auto value) { return fmt::format("{}", value); };
  const auto tags = [](R row, const char* separator) {
    return Quoted(fmt::format("t{1}{0}t{2}", separator, row.taste % 20, row.size % 20));
  };
  struct Case {
    std::string name;
    std::function<std::string(R)> cell;
    std::string role;
  };
  const std::vector<Case> cases = {
      {"a", [&](R r) { return text(r.taste); }, "id"},
      {"few", [&](R r) { return text(r.taste % 40); }, "id"},
      {"age", [&](R r) { return text(18 + r.size / 5); }, "dense"},
      {"b", [&](R r) { return text(r.size); }, "dense"},
      {"sizeId", [&](R r) { return text(r.size); }, "id"},
      {"paid", [&](R r) { return text(r.noise); }, "dense"},
      {"hour", [&](R r) { return text(r.noise % 24); }, "id"},
      {"flag", [&](R r) { return text(r.noise % 2 == 0); }, "dense"},
      {"area", [&](R r) { return fmt::format("{:05}", r.size); }, "id"},
      {"price", [&](R r) { return text(r.noise / 100.0); }, "dense"},
      {"city", [&](R r) { return fmt::format("New Town{}", r.size % 50); }, "id"},
      {"tags", [&](R r) { return tags(r, "|"); }, "list at |"},
      {"labels", [&](R r) { return tags(r, ", "); }, "list at , "},
      {"words", [&](R r) { return tags(r, " "); }, "list at  "},
      {"promo", [&](R r) { return text(r.noise % 3 == 0 ? "x" : ""); }, "id"},
      {"country", [&](R) { return text("FR"); }, "it is constant"},
      {"note", [&](R) { return text(""); }, "it is empty"},
      {"request", [&](R r) { return fmt::format("r{}", r.index); }, "it is unique to each row"},
      {"order_id", [&](R r) { return text(r.index * 37 % 4001); }, "it is unique to each row"},
      {"n", [&](R r) { return text(r.index); }, "it numbers the rows"},
      {"seen", [&](R r) { return text(1'700'000'000 + r.noise); }, "points in time"},
      {"day", [&](R r) { return fmt::format("2024-03-{}", 10 + r.size % 9); }, "points in time"},
      {"stars", [&](R r) { return text(r.label * 3 + r.noise % 3); }, "gives the label away"},
      {"spent", [&](R r) { return r.label == 1 ? text(r.noise / 100.0) : ""; }, "the label away"},
      {"town", [&](R r) { return text(r.size % 2 == 0 ? "K\xf6ln" : "Ulm"); }, "is not UTF-8"},
      {"cost", [&](R r) { return fmt::format("${}", r.size); }, "has a unit"},
  };
  Columns columns;
  for (const Case& each : cases) {
    columns.emplace_back(each.name, each.cell);
  }
  const JobDraft draft = DraftOf(Csv(columns));
  for (const Case& each : cases) {
    CAPTURE(each.name);
    const std::string role = RoleIn(draft, each.name);
    if (role.starts_with('"') && each.role.find(' ') != std::string::npos) {
      CHECK_THAT(role, ContainsSubstring(each.role));
    } else {
      CHECK(role == each.role);
    }
  }
  CHECK(FeatureOf(draft, "a").embedding().rows() == 5000);
  CHECK(draft.job.data().max_bad_rows() == 0);

  const JobDraft told = DraftOf(Csv(columns), {.drop = {"A"}, .keep = {"stars", "request"}});
  CHECK_THAT(RoleIn(told, "a"), ContainsSubstring("--drop"));
  CHECK(RoleIn(told, "stars") == "id");
  CHECK(RoleIn(told, "request") == "id");
}

TEST_CASE("transforms bring numbers to a common scale") {
  const JobDraft draft = DraftOf(Csv({
      {"year", [](const Row& r) { return fmt::format("{}", 1900 + r.noise % 101); }},
      {"views", [](const Row& r) { return fmt::format("{}", 1'000'000 / (r.noise + 1)); }},
      {"gain",
       [](const Row& r) { return fmt::format("{}.5", r.index == 9 ? -90'000 : r.size - 150); }},
  }));
  const auto& year = FeatureOf(draft, "year").transforms();
  REQUIRE(year.size() == 2);
  CHECK_THAT(std::stod(year[0].fill_missing().value()), WithinRel(1950, 0.002));
  CHECK_THAT(year[1].standardize().mean(), WithinRel(1950, 0.002));
  CHECK_THAT(year[1].standardize().std(), WithinRel(101 / std::sqrt(12), 0.05));
  CHECK(FeatureOf(draft, "views").transforms(0).has_log1p());
  const auto& gain = FeatureOf(draft, "gain").transforms();
  REQUIRE(gain.size() == 2);
  CHECK_THAT(gain[0].clamp().min(), WithinRel(-150, 0.02));
  CHECK_THAT(gain[1].standardize().std(), WithinRel(300 / std::sqrt(12), 0.05));
}

TEST_CASE("a label that cannot be learned as it is gets a remedy") {
  const std::string csv = Csv({
      {"rating", [](const Row& r) { return fmt::format("{}", 1 + r.noise % 10); }},
      {"sign", [](const Row& r) { return std::string(r.noise % 4 == 0 ? "1" : "-1"); }},
      {"one", [](const Row&) { return std::string("1"); }},
  });
  CHECK_THROWS_WITH(DraftOf(csv, {.label = "rating"}), ContainsSubstring("With --threshold 6,"));
  CHECK_THROWS_WITH(DraftOf(csv, {.label = "rating", .threshold = 11}),
                    ContainsSubstring("gives all rows one label"));
  CHECK_THROWS_WITH(DraftOf(csv, {.label = "shop"}), ContainsSubstring("a label is a number"));
  CHECK_THROWS_WITH(DraftOf(csv, {.label = "one"}), ContainsSubstring("is always 1"));
  CHECK_THROWS_WITH(DraftOf(csv, {.label = "ratng"}), ContainsSubstring("mean \"rating\"?"));
  CHECK(DraftOf(csv, {.label = "RATING", .threshold = 8}).job.data().label_threshold() == 8);
  CHECK_THAT(DraftOf(csv, {.label = "sign"}).comments.at("data.label"),
             ContainsSubstring("is 0.2"));
}

TEST_CASE("the sample's bad rows are allowed, and said to be there") {
  const JobDraft draft = DraftOf(
      Csv({{"x", [](const Row& r) { return r.index < 4 ? "?" : fmt::format("{}.5", r.size); }}}) +
      ",s1,2\n");
  CHECK(RoleIn(draft, "x") == "dense");
  CHECK(draft.job.data().max_bad_rows() == 20);
  CHECK_THAT(draft.comments.at("data.max_bad_rows"), ContainsSubstring("In 5 of 4001 rows"));
}

TEST_CASE("a column of missing values is empty, and a title may be the label's name") {
  const std::string csv = Csv({{"x", [](const Row& r) { return r.label == 1 ? "\"NA\"" : ""; }}});
  CHECK_THAT(RoleIn(DraftOf(csv), "x"), ContainsSubstring("it is empty"));
  CHECK(RoleIn(DraftOf("Y\n\n" + csv), "shop") == "id");
}

TEST_CASE("a job needs neither numbers nor ids, but some column") {
  const std::string csv = Csv({{"x", [](const Row& r) { return fmt::format("{}.5", r.size); }}});
  CHECK(DraftOf(csv, {.drop = {"x"}}).job.model().dcn_v2().bottom().empty());
  const v1::JobSpec numeric = DraftOf(csv, {.drop = {"shop"}}).job;
  REQUIRE(numeric.features_size() == 2);
  CHECK(numeric.features(1).transforms(0).bucketize().boundaries_size() == 15);
  CHECK_THROWS_WITH(DraftOf(csv, {.drop = {"shop", "x"}}), ContainsSubstring("no column is left"));
}

TEST_CASE("a folder's test file is held out, and a file without a header gets names") {
  const ScratchFolder folder;
  const std::string csv = Csv({{"x", [](const Row& r) { return fmt::format("{}.5", r.size); }}});
  const std::string rows = csv.substr(csv.find('\n') + 1);
  const std::string train = folder.Write("train.csv", rows);
  const std::string test = folder.Write("test.csv", rows);
  folder.Write("LICENSE", "Free.");
  const v1::DataSpec data = DraftJob({.data = {folder.path()}, .label = "c1"}).job.data();
  CHECK(data.train(0) == train);
  CHECK(data.eval(0) == test);
  CHECK_FALSE(data.has_split());
  CHECK(data.columns(0) == "c1..c3");
  for (const char* label : {"y", "0", "1"}) {
    CHECK_THROWS_WITH(DraftJob({.data = {train}, .label = label}), ContainsSubstring("no header"));
  }
  CHECK(DraftJob({.data = {train}, .label = "y", .columns = {"y", "f1..f2"}}).job.features_size() ==
        2);
}

TEST_CASE("a test file without labels is not held out") {
  const ScratchFolder folder;
  const std::string train = folder.Write("train.csv", Csv({}));
  const std::string test = folder.Write("test.csv", "shop\ns1\ns2\n");
  const v1::DataSpec data = DraftJob({.data = {folder.path()}, .label = "y"}).job.data();
  CHECK(data.train(0) == train);
  CHECK(data.eval().empty());
  CHECK(data.has_split());
  CHECK_THROWS_WITH(DraftJob({.data = {train}, .eval = {test}, .label = "y"}),
                    ContainsSubstring("--eval: that data has no labels"));
}

TEST_CASE("the text reads back as the same job, whatever the columns are called") {
  const std::vector<std::string> pieces = {"a1..a3", "9..1", "null", "~", ": ", " #", "\"", "'",
                                           "\\",     "\n",   "\t",   "[", "}",  ",",  "-",  "é",
                                           "\x1b",   "&a",   "*",    "!", "%",  "@",  "0",  "|"};
  std::mt19937 random(1);
  Columns columns;
  const auto id = [](const Row& row) { return fmt::format("v{}", row.size % 7); };
  for (const std::string& piece : pieces) {
    if (piece != "\n" && piece != "\t") columns.emplace_back(piece, id);
    const std::string name =
        fmt::format("x{}{}{}", piece, pieces[random() % pieces.size()], columns.size());
    columns.emplace_back(name, id);
    columns.emplace_back(name + "\nseed: 1", [](const Row&) { return std::string("same"); });
  }
  const JobDraft draft = DraftOf(Csv(columns, 200));
  CHECK(draft.left_out.size() == pieces.size());
  const ScratchFolder folder;
  v1::JobSpec read = LoadJobFile(folder.Write("job.yaml", DraftText(draft)), {}).spec;
  read.clear_name();
  CHECK(read.DebugString() == draft.job.DebugString());
}

TEST_CASE("a sample tells about how many ids all of the data has") {
  std::mt19937 random(3);
  SurveyedColumn all;
  for (int row = 0; row < 200'000; ++row) {
    const double uniform = (static_cast<double>(random()) + 1) / 0x1p32;
    all.texts.push_back(fmt::format("{:.0f}", std::pow(uniform, -4)));
  }
  SurveyedColumn sample;
  sample.texts.assign(all.texts.begin(), all.texts.begin() + 10'000);
  CHECK_THAT(CountValues(sample).DistinctAt(20),
             WithinRel(static_cast<double>(CountValues(all).distinct), 0.2));
}

TEST_CASE("names and cells are known by their looks") {
  for (const char* name : {"user_id", "movieId", "USERID", "Zip Code", "item", "id_shop"}) {
    CHECK(IsNamedLikeId(name));
  }
  for (const char* name : {"user_age", "paid", "bid", "items_per_user", "", "42"}) {
    CHECK_FALSE(IsNamedLikeId(name));
  }
  CHECK(LooksLikeDate("2024-01-31T08:00"));
  CHECK(LooksLikeDate("1/31/2024"));
  CHECK(LooksLikeDate("31 January 2024"));
  CHECK_FALSE(LooksLikeDate("10.2.3"));
  CHECK_FALSE(LooksLikeDate("DEC-1234"));
  CHECK(LooksLikeWrittenNumber("1,234,567.5 €"));
  CHECK_FALSE(LooksLikeWrittenNumber("1,22,3"));
}

}  // namespace
}  // namespace tessera
