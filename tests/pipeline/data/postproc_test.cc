// The preprocessing modules, against values that were worked out by hand.

#include "pipeline/data/postproc.h"

#include <arrow/type.h>
#include <xxhash.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

constexpr int64_t kRows = 1'000'003;
constexpr const char* kSplit = "separator: '|' ";

std::string Then(const std::string& transform) {
  return "transforms { " + transform + " } ";
}

std::string Module(const std::string& name, const std::string& inputs, const std::string& transform,
                   const std::string& fields = kSplit) {
  return "postproc { name: '" + name + "' inputs: [" + inputs + "] transform { " + transform +
         " } " + fields + " } ";
}

// A CSV file with the label 1 before each of `rows`.
Batch Read(const std::string& header, const Strings& rows, const std::string& job) {
  std::string text = "y," + header + "\n";
  for (const std::string& row : rows) {
    text += "1," + row + "\n";
  }
  const Folder folder;
  return ReadAll(Open({folder.Write("a.csv", text)}, {job}));
}

int64_t CrossRow(const std::string& first, const std::string& second) {
  std::string bytes;
  for (const std::string& text : {first, second}) {
    const uint64_t token = XXH3_64bits_withSeed(text.data(), text.size(), 0);
    for (int byte = 0; byte < 8; ++byte) {
      bytes += static_cast<char>(token >> (8 * byte));
    }
  }
  return Xxh3Row(bytes, kRows);
}

TEST_CASE("Bucketize counts the boundaries up to a number, in double precision") {
  const std::string bucketize = Then("bucketize { boundaries: [0.1, 1, 16777217] }");
  const Batch batch = Read("x", {"-5", "0.0999999999", "0.1", "1", "", "16777216", "16777217|0||2"},
                           Sparse("x", 4, kSplit + bucketize));
  CHECK(BagsOf(batch.sparse[0]) == BagList{{0}, {0}, {1}, {2}, {}, {2}, {3, 0, 2}});
  CHECK_THAT(Read("x", {"1|many"}, Sparse("x", 4, kSplit + bucketize)).bad_row_samples.at(0),
             ContainsSubstring(R"(column "x": "many" is not a finite number)"));
}

TEST_CASE("Clamp and fill_missing on numbers apply in order") {
  const std::string clamp = Then("clamp { min: 1 max: 5 }");
  const std::string fill = Then("fill_missing { value: '7.5' }");
  const Batch batch =
      Read("x", {"-3", "", "2.5", "1e300"}, Dense("x", fill + clamp) + Dense("x", clamp + fill));
  CHECK(batch.dense == Floats{1, 1, 5, 1, 2.5, 2.5, 5, 5});
  CHECK(Read("x", {"nan", "-1"}, Dense("x", fill)).dense == Floats{7.5, -1});
}

TEST_CASE("Log1p is the same for counts and for other numbers") {
  const std::vector<double> inputs = {0, 1, 1.5, 2046.5, 2047, 2047.5, 2048, 1e15};
  Strings cells;
  Floats expected;
  for (const double input : inputs) {
    cells.push_back(std::to_string(input));
    expected.push_back(static_cast<float>(std::log1p(input)));
  }
  CHECK(Read("x", cells, Dense("x", Then("log1p {}"))).dense == expected);
}

TEST_CASE("A number is too large only if it is so after its modules") {
  const Batch batch =
      Read("x", {"3e28", "4e28", "-4e28", "-3e28"}, Dense("x", Then("standardize { std: 1e-10 }")));
  CHECK(batch.dense == Floats{3e38F, 0, 0, -3e38F});
  CHECK(batch.bad_rows == 2);
  CHECK_THAT(batch.bad_row_samples.at(0),
             ContainsSubstring(R"(line 3, column "x": "4e28" is too large)"));
  CHECK(
      Read("x", {"", "1e30"}, Dense("x", Then("standardize { mean: 1e30 std: 1e-30 }"))).weights ==
      Floats{0, 1});
}

TEST_CASE("Clamp on ids comes before the table's policy") {
  const Strings cells = {"-7|3|18446744073709551615", "12"};
  CHECK(BagsOf(Read("x", cells, Sparse("x", 10, kSplit + Then("clamp { min: 1 max: 9 }")))
                   .sparse[0]) == BagList{{1, 3, 9}, {9}});
  const std::string only_max = kSplit + Then("clamp { max: 9 }");
  const Batch refused = Read("x", cells, Sparse("x", 10, only_max));
  CHECK(BagsOf(refused.sparse[0]) == BagList{{}, {9}});
  CHECK_THAT(refused.bad_row_samples.at(0),
             ContainsSubstring(R"(the id "-7" is outside its table's 10)"));
  const Batch wrapped = Read("x", cells, Sparse("x", 5, only_max, "out_of_range: WRAP"));
  CHECK(BagsOf(wrapped.sparse[0]) == BagList{{3, 3, 4}, {4}});
  CHECK(wrapped.wrapped_ids == 3);
}

TEST_CASE("Weights follow their ids through gaps, truncate, drop and fill_missing") {
  const Batch batch =
      Read("x,w", {"1|2||99|3,10|20|x|40|50", ",", "4,7"},
           Sparse("x", 10,
                  "weights: 'w' " + (kSplit + Then("truncate { max_length: 3 keep: LAST }")) +
                      Then("fill_missing { value: '9' }"),
                  "out_of_range: DROP"));
  CHECK(batch.sparse[0] == Jagged::FromOffsets({0, 2, 3, 4}, {2, 3, 9, 4}, {20, 50, 1, 7}));
  CHECK(batch.dropped_ids == 1);
}

TEST_CASE("Weights are split like ids that a module reads") {
  const Batch batch = Read("x,w", {"1|2|3,4|5|6"},
                           Module("last", "'x'", "truncate { max_length: 1 keep: LAST }") +
                               Sparse("last", 9, "weights: 'w'"));
  CHECK(batch.sparse[0] == Jagged::FromOffsets({0, 1}, {3}, {6}));
}

TEST_CASE("One module's output weighs two features") {
  const Batch batch =
      Read("a,b,w", {"1|2|3,4||6,2|4|100"},
           Module("half", "'w'", "standardize { std: 2 }") +
               Sparse("a", 9, "weights: 'half' " + (kSplit + Then("truncate { max_length: 2 }"))) +
               Sparse("b", 9, std::string("weights: 'half' ") + kSplit));
  CHECK(batch.sparse[0] == Jagged::FromOffsets({0, 2}, {1, 2}, {1, 2}));
  CHECK(batch.sparse[1] == Jagged::FromOffsets({0, 2}, {4, 6}, {1, 50}));
}

TEST_CASE("Ages arrive as weights, and other trained transforms change nothing") {
  const std::string job =
      Sparse("x", 10,
             kSplit + Then("truncate { max_length: 2 keep: LAST }") +
                 Then("fill_missing { value: '9' }") + Then("time_decay { ages: 't' }")) +
      Sparse("x", 10, kSplit + Then("position_weights { max_length: 1 }") + Then("top_k { k: 1 }"));
  const Batch batch = Read("x,t", {"1|2|3,5|0.5|0", ","}, job);
  CHECK(batch.sparse[0] == Jagged::FromOffsets({0, 2, 3}, {2, 3, 9}, {0.5, 0, 0}));
  CHECK(batch.sparse[1] == Jagged::FromOffsets({0, 3, 3}, {1, 2, 3}));
  for (const auto& [row, message] : {std::pair{"1,-1e-300", R"(an id's age "-1e-300" is not)"},
                                     {"1,inf", R"(an id's age "inf")"},
                                     {"1|2,1|", R"(an id's age "")"},
                                     {"1|2,1", "there are 1 ages for 2 ids"}}) {
    CHECK_THAT(Read("x,t", {row}, job).bad_row_samples.at(0), ContainsSubstring(message));
  }
}

TEST_CASE("A bad row stays blank whatever the modules make of it") {
  const Batch batch =
      Read("d,x", {"oops,a", ","},
           Dense("d", Then("standardize { mean: 3 }")) +
               Sparse("x", kRows, Then("fill_missing { value: 'none' }") + Then("hash {}")) +
               Sparse("x", 2, Then("hash {}") + Then("fill_missing { value: 'none' }")));
  CHECK(batch.dense == Floats{0, -3});
  CHECK(BagsOf(batch.sparse[0]) == BagList{{}, {Xxh3Row("none", kRows)}});
  CHECK(BagsOf(batch.sparse[1]) == BagList{{}, {Xxh3Row("none", 2)}});
}

TEST_CASE("A cross hashes every combination, and its modules may come in any order") {
  const std::string bucket = Module("bucket", "'age'", "bucketize { boundaries: [18, 30] }");
  const std::string cross = Module("pairs", "'bucket', 'tags'", "cross {}");
  for (const std::string& modules : {bucket + cross, cross + bucket}) {
    const Batch batch = Read("age,tags", {"40|1,a|7.0", ",a", "20,"},
                             modules + Sparse("pairs", kRows) + Sparse("bucket", 3));
    CHECK(BagsOf(batch.sparse[0]) ==
          BagList{{CrossRow("2", "a"), CrossRow("2", "7"), CrossRow("0", "a"), CrossRow("0", "7")},
                  {},
                  {}});
    CHECK(BagsOf(batch.sparse[1]) == BagList{{2, 0}, {}, {1}});
  }
}

TEST_CASE("A cross keeps 4,096 combinations, and runs once for all its readers") {
  std::string hundred = "0";
  for (int id = 1; id < 100; ++id) {
    hundred += "|" + std::to_string(id);
  }
  const Batch batch =
      Read("a", {hundred},
           Module("pairs", "'a', 'a'", "cross {}") + Sparse("pairs", kRows) + Sparse("pairs", 7));
  CHECK(batch.sparse[0].values.size() == 4096);
  CHECK(batch.sparse[1].values.size() == 4096);
  CHECK(batch.sparse[0].values.back() == CrossRow("40", "95"));
  CHECK(batch.dropped_ids == 10'000 - 4096);
}

TEST_CASE("Each table takes a shared hash modulo its own rows") {
  const Batch batch = Read("a,b", {"u,v"},
                           Module("both", "'a', 'b'", "hash {}", "outputs: ['ha', 'hb']") +
                               Sparse("ha", kRows) + Sparse("ha", 97) + Sparse("hb", kRows));
  CHECK(batch.sparse[0].values.at(0) == Xxh3Row("u", kRows));
  CHECK(batch.sparse[1].values.at(0) == Xxh3Row("u", 97));
  CHECK(batch.sparse[2].values.at(0) == Xxh3Row("v", kRows));
}

TEST_CASE("A vocabulary gives lines, in any spelling of the file and any format of the data") {
  const Folder folder;
  const std::string parquet = folder.Write(
      "a.parquet", ParquetBytes({{"y", arrow::int8(), "[1, 1]"}, {"x", arrow::int32(), "[7, 8]"}}));
  for (const char* text : {"de\nfr\n7\n", "de\nfr\n7.0",
                           "\xEF\xBB\xBF"
                           "de\r\nfr\r\n7\r\n \r\n",
                           "de\rfr\r7\r"}) {
    const std::string job = Sparse(
        "x", 4, kSplit + Then("vocabulary { file: '" + folder.Write("words.txt", text) + "' }"));
    CHECK(BagsOf(Read("x", {"7|de", "", "fr| fr|DE"}, job).sparse[0]) ==
          BagList{{2, 0}, {}, {1, 1, 3}});
    CHECK(BagsOf(ReadAll(Open({parquet}, {job})).sparse[0]) == BagList{{2}, {3}});
  }
}

TEST_CASE("An unusable vocabulary is refused with its place") {
  const Folder folder;
  const auto read = [&](const std::string& text, const std::string& embedding = "") {
    const std::string path = folder.Write("words.txt", text);
    return Read("x", {"b", "z"},
                Sparse("x", 3, Then("vocabulary { file: '" + path + "' }"), embedding));
  };
  CHECK_THROWS_WITH(read("a\nb\na\n"),
                    ContainsSubstring(R"(words.txt: lines 1 and 3 both hold "a")"));
  CHECK_THROWS_WITH(read("a\r\n\r\nb"), ContainsSubstring("line 2 is blank"));
  for (const char* padded : {"a\nb \n", "a\n b\n"}) {
    CHECK_THROWS_WITH(read(padded), ContainsSubstring("line 2 starts or ends in white space"));
  }
  CHECK_THROWS_WITH(read("\n"), ContainsSubstring("has no entries"));
  CHECK_THROWS_WITH(read({"\xFF\xFE"
                          "a\0",
                          4}),
                    ContainsSubstring("UTF-16"));
  CHECK_THROWS_WITH(read("a\nb\nc\n"), ContainsSubstring("Raise embedding.rows to 4"));
  CHECK(BagsOf(read("a\nb\nc\n", "out_of_range: DROP").sparse[0]) == BagList{{1}, {}});
}

TEST_CASE("A missing column is refused with the path that leads to it") {
  CHECK_THROWS_WITH(
      Read("a,item", {"1,1"},
           Module("short", "'iten'", "truncate { max_length: 1 }") +
               Module("pairs", "'a', 'short'", "cross {}") + Sparse("pairs", 5)),
      ContainsSubstring(R"(a.csv: there is no column "iten"; the nearest name is "item")") &&
          ContainsSubstring(
              R"(feature "pairs" -> module "pairs" -> module "short" -> column "iten")"));
}

TEST_CASE("Postproc takes each batch once, and may lag behind the reader") {
  const Folder folder;
  const Dataset dataset = Open({folder.Write("a.csv", "y,x\n1,3\n1,4\n")}, {Dense("x")});
  BatchReader reader(dataset, {.batch_size = 1, .end_step = 2});
  const Postproc postproc(dataset);
  Batch first;
  Batch second;
  CHECK_THROWS_AS(postproc.Run(first), std::logic_error);
  reader.Next(first);
  reader.Next(second);
  postproc.Run(first);
  postproc.Run(second);
  CHECK(first.dense == Floats{3});
  CHECK(second.dense == Floats{4});
  CHECK_THROWS_AS(postproc.Run(first), std::logic_error);
}

}  // namespace
}  // namespace tessera
