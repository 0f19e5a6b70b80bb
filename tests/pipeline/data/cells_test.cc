// What cells mean, in any format.

#include <arrow/type.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;

constexpr int64_t kRows = 1'000'003;
constexpr const char* kHash = "transforms { hash {} }";

Batch ReadFile(const std::string& name, const std::string& bytes, const JobText& job) {
  const Folder folder;
  return ReadAll(Open({folder.Write(name, bytes)}, job));
}

// A CSV file with a label and one column "x".
Batch ReadTexts(const std::vector<std::string>& cells, const std::string& features) {
  std::string text = "y,x\n";
  for (const std::string& cell : cells) {
    text += "1," + cell + "\n";
  }
  return ReadFile("a.csv", text, {features});
}

// A Parquet file of three rows, with a label and one column "x".
Batch ReadValues(const std::shared_ptr<arrow::DataType>& type, const std::string& json,
                 const std::string& features) {
  const std::string bytes = ParquetBytes({{"y", arrow::int8(), "[1, 1, 1]"}, {"x", type, json}});
  return ReadFile("a.parquet", bytes, {features});
}

TEST_CASE("Every numeric type gives the same numbers, ids and hashes") {
  const std::string features = Dense("x") + Sparse("x", 101) + Sparse("x", kRows, kHash);
  std::vector<Batch> batches = {ReadTexts({"7", "", "100"}, features),
                                ReadTexts({"7.0", "\"\"", "100.0"}, features)};
  for (const auto& type : {arrow::int8(), arrow::int16(), arrow::int32(), arrow::int64(),
                           arrow::uint8(), arrow::uint16(), arrow::uint32(), arrow::uint64(),
                           arrow::float16(), arrow::float32(), arrow::float64()}) {
    batches.push_back(ReadValues(type, "[7, null, 100]", features));
  }
  batches.push_back(ReadValues(arrow::float64(), "[7, NaN, 100]", features));
  batches.push_back(ReadValues(arrow::large_utf8(), R"(["7", null, "100"])", features));
  batches.push_back(
      ReadValues(arrow::dictionary(arrow::int8(), arrow::utf8()), R"(["7", "", "100"])", features));
  for (const Batch& batch : batches) {
    CAPTURE(&batch - batches.data());
    CHECK(batch.bad_row_samples.empty());
    CHECK(batch.dense == Floats{7, 0, 100});
    CHECK(BagsOf(batch.sparse[0]) == BagList{{7}, {}, {100}});
    CHECK(BagsOf(batch.sparse[1]) == BagList{{Xxh3Row("7", kRows)}, {}, {Xxh3Row("100", kRows)}});
  }
}

TEST_CASE("Booleans are 0 and 1, and a column of nulls is empty") {
  const std::string features = Dense("x") + Sparse("x", 2);
  const Batch booleans = ReadValues(arrow::boolean(), "[true, null, false]", features);
  CHECK(booleans.dense == Floats{1, 0, 0});
  CHECK(BagsOf(booleans.sparse[0]) == BagList{{1}, {}, {0}});
  CHECK(BagsOf(ReadValues(arrow::null(), "[null, null, null]", features).sparse[0]) == BagList(3));
}

TEST_CASE("Decimals, dates and timestamps read as what they stand for") {
  const std::string features = Dense("x") + Sparse("x", kRows, kHash);
  for (const auto& type : {arrow::decimal32(9, 3), arrow::decimal128(38, 3)}) {
    const Batch batch = ReadValues(type, R"(["700.000", null, "-0.050"])", features);
    CHECK(batch.dense == Floats{700, 0, -0.05F});
    CHECK(BagsOf(batch.sparse[0]) ==
          BagList{{Xxh3Row("700", kRows)}, {}, {Xxh3Row("-0.05", kRows)}});
  }
  const Batch dates = ReadValues(arrow::date32(), "[1, null, 19753]", features);
  CHECK(dates.dense == Floats{86'400, 0, 19'753 * 86'400.0F});
  CHECK(dates.sparse[0].values.at(1) == Xxh3Row("2024-01-31", kRows));
  const auto times = arrow::timestamp(arrow::TimeUnit::MILLI);
  CHECK(ReadValues(times, "[1500, null, -1000]", Dense("x")).dense == Floats{1.5, 0, -1});
}

TEST_CASE("Hash takes text as it stands, less a whole number's .0") {
  const std::vector<std::string> kept = {"420701e0", "09008722", "7.00", "1.5.0",
                                         ".0",       "v2.0",     "7 7",  "true"};
  const Batch batch = ReadTexts(kept, Sparse("x", kRows, kHash));
  for (size_t row = 0; row < kept.size(); ++row) {
    CHECK(batch.sparse[0].values.at(row) == Xxh3Row(kept[row], kRows));
  }
  CHECK(ReadTexts({"-3.0"}, Sparse("x", kRows, kHash)).sparse[0].values.at(0) ==
        Xxh3Row("-3", kRows));
}

TEST_CASE("Hash writes numbers in decimal") {
  const auto bags = [](const std::string& a, const std::string& b, const std::string& c) {
    return BagList{{Xxh3Row(a, kRows)}, {Xxh3Row(b, kRows)}, {Xxh3Row(c, kRows)}};
  };
  const auto hashed = [](const std::shared_ptr<arrow::DataType>& type, const std::string& json) {
    return BagsOf(ReadValues(type, json, Sparse("x", kRows, kHash)).sparse[0]);
  };
  CHECK(hashed(arrow::uint64(), "[18446744073709551615, 0, 1]") ==
        bags("18446744073709551615", "0", "1"));
  CHECK(hashed(arrow::uint32(), "[4294967295, 0, 1]") == bags("4294967295", "0", "1"));
  CHECK(hashed(arrow::int8(), "[-128, 0, 1]") == bags("-128", "0", "1"));
  CHECK(hashed(arrow::float64(), "[1e15, -0.0, 0.1]") == bags("1000000000000000", "0", "0.1"));
  CHECK(hashed(arrow::float32(), "[16777216, -2, 0.1]") == bags("16777216", "-2", "0.1"));
  CHECK(hashed(arrow::fixed_size_binary(2), R"(["ab", "cd", "ab"])") == bags("ab", "cd", "ab"));
}

TEST_CASE("A float that stands for several ids makes a bad row") {
  for (const auto& type : {arrow::float32(), arrow::float64()}) {
    const Batch batch = ReadValues(type, "[7, 1e19, -1e17]", Sparse("x", 10, kHash));
    CHECK(batch.bad_rows == 2);
    CHECK_THAT(batch.bad_row_samples.at(0),
               Catch::Matchers::ContainsSubstring("as integers or text"));
  }
}

TEST_CASE("A list may stand between brackets") {
  const Batch batch =
      ReadValues(arrow::utf8(), R"(["[1, 2]", "[]", "[0]"])", Sparse("x", 3, "separator: ','"));
  CHECK(BagsOf(batch.sparse[0]) == BagList{{1, 2}, {}, {0}});
}

TEST_CASE("Transforms apply in order, also to the 0 of an empty cell") {
  const Batch batch = ReadTexts(
      {"9", "-5", "", "nan", " +1e-12 ", "1e300"},
      Dense("x", "transforms { log1p {} } transforms { standardize { mean: 1 std: 2 } }") +
          Dense("x", "transforms { log1p {} }"));
  const std::vector<double> inputs = {9, 0, 0, 0, 1e-12, 1e300};
  for (size_t row = 0; row < inputs.size(); ++row) {
    CHECK(batch.dense.at(2 * row) == static_cast<float>((std::log1p(inputs[row]) - 1) / 2));
    CHECK(batch.dense.at(2 * row + 1) == static_cast<float>(std::log1p(inputs[row])));
  }
  CHECK(ReadValues(arrow::int32(), "[null, 3, 5]",
                   Dense("x", "transforms { standardize { mean: 3 } }"))
            .dense == Floats{-3, 0, 2});
}

TEST_CASE("Ids 10, -1 and 2^63 - 1 on a ten-row table follow the policy") {
  const auto read = [](bool as_text, const std::string& policy) {
    const std::string features = Sparse("x", 10, "", "out_of_range: " + policy);
    return as_text ? ReadTexts({"10", "-1", "9223372036854775807"}, features)
                   : ReadValues(arrow::int64(), "[10, -1, 9223372036854775807]", features);
  };
  for (const bool as_text : {false, true}) {
    const Batch refused = read(as_text, "ERROR");
    CHECK(refused.bad_rows == 3);
    CHECK_THAT(refused.bad_row_samples.at(0),
               ContainsSubstring(as_text ? "a.csv, line 2" : "a.parquet, row 1") &&
                   ContainsSubstring(R"(column "x": the id "10" is outside its table's 10 rows)") &&
                   ContainsSubstring("out_of_range") && ContainsSubstring("data.max_bad_rows"));
    const Batch dropped = read(as_text, "DROP");
    CHECK(BagsOf(dropped.sparse[0]) == BagList(3));
    CHECK(dropped.dropped_ids == 3);
    CHECK(dropped.weights == Floats{1, 1, 1});
    const Batch wrapped = read(as_text, "WRAP");
    CHECK(BagsOf(wrapped.sparse[0]) == BagList{{0}, {9}, {7}});
    CHECK(wrapped.wrapped_ids == 3);
  }
  const Batch huge = ReadValues(arrow::uint64(), "[18446744073709551615, 1, 2]",
                                Sparse("x", 10, "", "out_of_range: WRAP"));
  CHECK(BagsOf(huge.sparse[0]) == BagList{{5}, {1}, {2}});
}

TEST_CASE("Ids beyond 32 bits stay whole") {
  const Batch batch = ReadTexts({"4294967296|5", "", "1099511627775"},
                                Sparse("x", int64_t{1} << 40, "separator: '|'"));
  CHECK(BagsOf(batch.sparse[0]) == BagList{{4294967296, 5}, {}, {1099511627775}});
}

TEST_CASE("Null items and dropped ids take their weights with them") {
  const std::string features =
      Sparse("x", 10, "weights: 'w' separator: '::'", "out_of_range: DROP");
  const std::string parquet = ParquetBytes(
      {{"y", arrow::int8(), "[1, 1, 1, 1]"},
       {"x", arrow::large_list(arrow::int32()), "[[1, null, 3], null, [], [99, 4]]"},
       {"w", arrow::list(arrow::float64()), "[[0.5, null, -2], [], null, [8, 0.25]]"}});
  const std::string text = "y,x,w\n1,1::::3,0.5::::-2\n1,,\n1,,\n1,99::4,8::0.25\n";
  for (const Batch& batch :
       {ReadFile("a.parquet", parquet, {features}), ReadFile("a.csv", text, {features})}) {
    CHECK(batch.bad_row_samples.empty());
    CHECK(BagsOf(batch.sparse[0]) == BagList{{1, 3}, {}, {}, {4}});
    CHECK(batch.sparse[0].weights == Floats{0.5, -2, 0.25});
    CHECK(batch.dropped_ids == 1);
  }
}

TEST_CASE("A separator also splits Parquet's strings") {
  const Batch batch =
      ReadValues(arrow::utf8(), R"(["1 2", null, "1 2"])", Sparse("x", 3, "separator: ' '"));
  CHECK(BagsOf(batch.sparse[0]) == BagList{{1, 2}, {}, {1, 2}});
}

TEST_CASE("A bad row is named, counted once and blanked") {
  const JobText job{Dense("d") + Sparse("x", 10, "weights: 'w' separator: '|'"), "weight: 's'"};
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"2,1,1,1,1", R"(column "y": the label "2" is not a number from 0 to 1)"},
      {",1,1,1,1", R"(column "y": the label "")"},
      {"nan,-1,z,z,z", R"(column "y": the label "nan")"},
      {"1,-1,1,1,1", R"(column "s": the sample's weight "-1")"},
      {"1,inf,1,1,1", R"(column "s": the sample's weight "inf")"},
      {"1,1,-inf,1,1", R"(column "d": "-inf" is not a finite number)"},
      {"1,1,1.5.0,1,1", R"(column "d": "1.5.0" is not a finite number)"},
      {"1,1,\x1b[1m\xff,1,1", R"(column "d": "\x1b[1m\xff" is not)"},
      {"1,1,1e39,1,1", R"(column "d": "1e39" is too large)"},
      {"1,1,1,3|abc,1|1", R"(column "x": the id "abc" is not a 64-bit whole number. Add the hash)"},
      {"1,1,1,1.5,1", R"(column "x": the id "1.5")"},
      {"1,1,1,1|2,1", R"(column "w": there are 1 weights for 2 ids)"},
      {"1,1,1,1|2,1|nan", R"(column "w": an id's weight "nan")"},
      {"1,1,1,1", "line 3: the row has 4 cells, but the file has 5 columns"},
      {"1,1,1,1,1,1", "line 3: the row has 6 cells"},
  };
  for (const auto& [row, message] : cases) {
    CAPTURE(row);
    const Batch batch = ReadFile("a.csv", "y,s,d,x,w\n1,2,3,4,5\n" + row + "\n0.5,0,6,7,8\n", job);
    CHECK(batch.bad_rows == 1);
    CHECK_THAT(batch.bad_row_samples.at(0),
               ContainsSubstring("a.csv, line 3") && ContainsSubstring(message));
    CHECK(batch.labels == Floats{1, 0, 0.5});
    CHECK(batch.weights == Floats{2, 0, 0});
    CHECK(batch.dense == Floats{3, 0, 6});
    CHECK(batch.sparse[0] == Jagged::FromOffsets({0, 1, 1, 2}, {4, 7}, {5, 8}));
  }
}

}  // namespace
}  // namespace tessera
