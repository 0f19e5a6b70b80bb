#include "pipeline/data/survey.h"

#include <arrow/type.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

using Texts = std::vector<std::string>;

TEST_CASE("A survey finds a text file's dialect, and reads its cells as a job would") {
  const Folder folder;
  const std::string path = folder.Write(
      "a", Gzip("Sales;;;\n\n Click ;price;city;\nyes;1.234;NA;\nno;0,5;7,0;\nno;1\n"));
  for (const char* known : {"click", ""}) {
    const DataSurvey survey = SurveyData({.entries = {path}, .known_column = known});
    CHECK(survey.rows == 3);
    CHECK(survey.ragged_rows == 1);
    CHECK(survey.text->delimiter == ';');
    CHECK(survey.text->decimal == ',');
    CHECK(survey.text->needs_decimal);
    CHECK(survey.text->skip_lines == 2);
    CHECK_FALSE(survey.text->seems_to_lack_header);
    REQUIRE(survey.columns.size() == 4);
    CHECK(survey.columns[0].name == "Click");
    CHECK(survey.columns[0].numbers == std::vector<double>{1, 0});
    CHECK(survey.columns[1].numbers == std::vector<double>{1234, 0.5});
    CHECK(survey.columns[2].texts == Texts{"7"});
    CHECK(survey.columns[2].offsets == std::vector<int64_t>{0, 0, 1, 1});
    CHECK(survey.columns[2].na_cells == 1);
    CHECK(survey.columns[3].why_unusable == "has no name");
  }
}

TEST_CASE("A survey notices that there is no header") {
  const Folder folder;
  folder.Write("a.tsv", "1\t\t1\tab\n0\t2\t3\tcd\n");
  folder.Write("b.tsv", "0\t5\t6\tef\n");
  const DataSurvey guess = SurveyData({.entries = {folder.path()}, .known_column = "label"});
  CHECK(guess.text->seems_to_lack_header);
  CHECK(guess.columns.size() == 4);
  const DataSurvey survey =
      SurveyData({.entries = {folder.path()}, .columns = {"a", "b", "c", "d"}});
  CHECK(survey.columns.at(3).texts == Texts{"ab", "cd", "ef"});
}

TEST_CASE("A survey gives Parquet's types and partitions, and says why a column cannot serve") {
  const Folder folder;
  const JsonColumn tags = {"tags", arrow::list(arrow::utf8()), R"([["a", null, "b"]])"};
  const JsonColumn nested = {"nested", arrow::struct_({{"a", arrow::int8()}}), "[null]"};
  folder.Write("day=1/a.parquet", ParquetBytes({{"n", arrow::int8(), "[1]"}, tags, nested}));
  folder.Write("day=2/a.parquet",
               ParquetBytes({tags, {"N", arrow::float32(), "[2]"}, {"new", arrow::int8(), "[1]"}}));
  folder.Write("day=3/a.parquet", ParquetBytes({{"other", arrow::int8(), "[]"}}));
  const DataSurvey survey = SurveyData({.entries = {folder.path()}});
  CHECK_FALSE(survey.text.has_value());
  REQUIRE(survey.columns.size() == 5);
  CHECK(survey.columns[0].type == StoredType::kFloat);
  CHECK(survey.columns[0].texts == Texts{"1", "2"});
  CHECK(survey.columns[1].is_list);
  CHECK(survey.columns[1].offsets == std::vector<int64_t>{0, 2, 4});
  CHECK(survey.columns[2].why_unusable.starts_with("holds structs"));
  CHECK(survey.columns[3].is_partition);
  CHECK(survey.columns[3].numbers == std::vector<double>{1, 2});
  CHECK(survey.columns[4].why_unusable.ends_with("day=1/a.parquet"));
}

TEST_CASE("A survey's sample is spread over all rows") {
  const Folder folder;
  for (int file = 0; file < 100; ++file) {
    std::string text = "row\n";
    for (int row = 0; row < 50; ++row) {
      text += std::to_string(file * 50 + row) + "\n";
    }
    folder.Write(std::to_string(100 + file), text);
  }
  for (const int64_t wanted : {100, 4000, 9000}) {
    const DataSurvey survey = SurveyData({.entries = {folder.path()}, .sample_rows = wanted});
    CHECK(survey.rows == 5000);
    const std::vector<double>& rows = survey.columns.at(0).numbers;
    REQUIRE(std::ssize(rows) == std::min<int64_t>(wanted, 5000));
    CHECK(std::ranges::adjacent_find(rows, std::greater_equal()) == rows.end());
    CHECK(rows.front() < 50);
    CHECK(std::abs(rows[rows.size() / 2] - 2500) < 200);
    CHECK(rows.back() >= 4950);
  }
}

}  // namespace
}  // namespace tessera
