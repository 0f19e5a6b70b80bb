// Finding, checking and cutting up files.

#include <arrow/type.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Floats = std::vector<float>;

std::string OneRow(int x) {
  return "y,x\n1," + std::to_string(x) + "\n";
}

TEST_CASE("Entries keep their order, and folders and globs are sorted") {
  const Folder folder;
  folder.Write("parts/day=2/a.csv", OneRow(3));
  folder.Write("parts/day=1/b.csv", OneRow(2));
  folder.Write("parts/day=1/a.csv", OneRow(1));
  folder.Write("parts/day=1/empty.csv", "");
  folder.Write("parts/day=1/header.csv", "y,x\n");
  for (const char* hidden : {"parts/_SUCCESS", "parts/.a.crc", "parts/_temporary/a.csv"}) {
    folder.Write(hidden, OneRow(9));
  }
  const std::string first = folder.Write("z[1].csv", OneRow(0));
  for (const char* entry :
       {"parts", "parts/", "parts/*", "parts/*/", "parts/*/*", "parts/day=[12]/?*.csv"}) {
    CHECK(ReadAll(Open({first, folder.path() / entry}, {Dense("x")})).dense == Floats{0, 1, 2, 3});
  }
}

TEST_CASE("No files and no rows are errors") {
  const Folder folder;
  const JobText job{Dense("x")};
  CHECK_THROWS_WITH(Open({}, job), "data.train names no files.");
  for (const std::string entry : {folder.path(), folder.path() / "a.csv", folder.path() / "*"}) {
    CHECK_THROWS_WITH(Open({entry}, job), StartsWith(entry + ": there is no data file"));
  }
  CHECK_THROWS_WITH(Open({folder.path() / "**/a.csv"}, job), ContainsSubstring("Name the folder"));
  folder.Write("a.csv", "y,x\n\n");
  folder.Write("b.parquet", ParquetBytes({{"y", arrow::int8(), "[]"}, {"x", arrow::int8(), "[]"}}));
  CHECK_THROWS_WITH(Open({folder.path()}, job), StartsWith("data.train has no rows"));
}

TEST_CASE("Files may differ in format, column order, width and nullability") {
  const Folder folder;
  folder.Write("a.parquet", ParquetBytes({{"y", arrow::boolean(), "[true]"},
                                          {"x", arrow::int64(), "[1]", /*nullable=*/false}}));
  const auto unused = arrow::struct_({{"a", arrow::date32()}, {"b", arrow::utf8()}});
  folder.Write("b", ParquetBytes({{"unused", unused, "[null, null]"},
                                  {"x", arrow::int16(), "[2, null]"},
                                  {"y", arrow::float64(), "[0, 0.5]"}}));
  folder.Write("c.parquet",
               ParquetBytes({{"y", arrow::int8(), "[1]"},
                             {"x", arrow::fixed_size_list(arrow::uint8(), 2), "[[3, 4]]"}}));
  folder.Write("d.txt", "x\ty\n5\t0\n");
  const Batch batch = ReadAll(Open({folder.path()}, {Sparse("x", 10)}));
  CHECK(batch.labels == Floats{1, 0, 0.5, 1, 0});
  CHECK(BagsOf(batch.sparse[0]) == BagList{{1}, {2}, {}, {3, 4}, {5}});
}

TEST_CASE("Partition folders are columns, and empty parts need none") {
  const Folder folder;
  const std::string two_rows = ParquetBytes({{"y", arrow::int8(), "[1, 0]"}});
  folder.Write("x=9/x=1/city=La%20Paz%2/a.parquet", two_rows);
  folder.Write("x=2/City=__HIVE_DEFAULT_PARTITION__/a.csv", "y\n1\n");
  folder.Write("x=3/city=7/a.csv", "y,x\n1,4\n");
  folder.Write("no-rows.parquet", ParquetBytes({{"other", arrow::int8(), "[]"}}));
  folder.Write("no-bytes.parquet", "");
  constexpr int64_t kRows = 1 << 30;
  const Batch batch = ReadAll(
      Open({folder.path()}, {Dense("x") + Sparse("city", kRows, "transforms { hash {} }")}));
  CHECK(batch.dense == Floats{2, 4, 1, 1});
  const int64_t escaped = Xxh3Row("La Paz%2", kRows);
  CHECK(BagsOf(batch.sparse[0]) == BagList{{}, {Xxh3Row("7", kRows)}, {escaped}, {escaped}});
}

TEST_CASE("A file that cannot serve is refused by name, with the cause") {
  const auto parquet = [](const std::string& name, const std::shared_ptr<arrow::DataType>& type) {
    return ParquetBytes({{"y", arrow::int8(), "[1]"}, {name, type, "[null]"}});
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {parquet("Prices", arrow::int8()), R"(no column "price"; the nearest name is "Prices")"},
      {parquet("price", arrow::list(arrow::int8())), "holds lists"},
      {parquet("price", arrow::list(arrow::list(arrow::int8()))), "lists of lists"},
      {parquet("price", arrow::struct_({{"a", arrow::int8()}})), "holds structs"},
      {parquet("price", arrow::time32(arrow::TimeUnit::MILLI)), "has the type Time"},
      {parquet("price", arrow::int8()).substr(0, 100), "corrupt or cut short"},
      {"1,2\n", "data.columns"},
      {"y,price,price\n1,2,3\n", "two columns are named"},
      {"\xFF\xFEy", "UTF-16"},
      {"\x1F\x8B\x08", "compressed"},
      {std::string("a\0b", 3), "neither Parquet nor UTF-8"},
      {"y,price\n1,2\n1,\"3\n1,4\n", "line 3 opens a quote"},
      {"y,price\n1,\"2\n1,\"3 inches\n", "line 2 opens a quote"},
  };
  for (const auto& [bytes, cause] : cases) {
    const Folder folder;
    folder.Write("a.csv", "y,price\n1,1\n");
    const std::string path = folder.Write("b", bytes);
    CHECK_THROWS_WITH(Open({folder.path()}, {Dense("price")}),
                      StartsWith(path + ": ") && ContainsSubstring(cause));
  }
}

TEST_CASE("data.columns names the columns, and a header that repeats them is no row") {
  const Folder folder;
  folder.Write("a.tsv", "5\t1\n6\t0");
  folder.Write("b.tsv", "x\ty\n7\t1\n");
  CHECK(ReadAll(Open({folder.path()}, {Dense("x"), "columns: ['x', 'y']"})).dense ==
        Floats{5, 6, 7});
}

// A CSV file with awkward quoting and line breaks, and what it holds.
struct AwkwardText {
  std::string text;
  std::vector<std::string> cells;
  std::vector<int> bad_lines;  // For each row; 0 if it is good.
};

AwkwardText MakeAwkwardText(std::mt19937& random) {
  const std::string line_break = std::vector<std::string>{"\n", "\r\n", "\r"}[random() % 3];
  const std::vector<std::pair<std::string, std::string>> spellings = {
      {"plain", "plain"},
      {"5\" disk", "5\" disk"},
      {R"("a,b")", "a,b"},
      {R"("""a"",""")", R"("a",")"},
      {"\"" + line_break + "1,x" + line_break + "\"", line_break + "1,x" + line_break},
  };
  AwkwardText file{.text = (random() % 2 ? "\xEF\xBB\xBF\"y\",x" : "y,x") + line_break};
  for (int row = 0, rows = 1 + static_cast<int>(random() % 30); row < rows; ++row) {
    file.text += random() % 4 == 0 ? line_break : "";
    const bool ragged = random() % 5 == 0;
    file.bad_lines.push_back(ragged ? 1 + std::ranges::count(file.text, line_break.back()) : 0);
    const auto& [written, meant] = spellings[random() % spellings.size()];
    file.text += (ragged && random() % 2 ? "" : ragged ? "1,1," : "1,") + written;
    file.text += row + 1 < rows || random() % 2 ? line_break : "";
    file.cells.push_back(meant);
  }
  return file;
}

TEST_CASE("Quotes, blank lines and ragged rows read the same wherever blocks are cut") {
  constexpr int64_t kRows = 1 << 30;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const AwkwardText file = MakeAwkwardText(random);
    CAPTURE(seed, file.text);
    const Folder folder;
    const Dataset dataset =
        Open({folder.Write("a.csv", file.text)}, {Sparse("x", kRows, "transforms { hash {} }")},
             {.resident_bytes = 0, .text_block_bytes = 1 + static_cast<int64_t>(random() % 100)});
    REQUIRE(dataset.rows() == std::ssize(file.cells));
    const std::vector<Batch> rows =
        ReadSteps(dataset, {.batch_size = 1, .end_step = dataset.rows()});
    for (size_t row = 0; row < rows.size(); ++row) {
      if (const int line = file.bad_lines[row]) {
        REQUIRE_THAT(rows[row].bad_row_samples.at(0),
                     ContainsSubstring("line " + std::to_string(line) + ": the row has"));
      } else {
        REQUIRE(BagsOf(rows[row].sparse[0]) == BagList{{Xxh3Row(file.cells[row], kRows)}});
      }
    }
  }
}

TEST_CASE("A file that changes or goes under a reader is named") {
  const Folder folder;
  const std::string path = folder.Write("a.csv", OneRow(1));
  const Dataset dataset = Open({path}, {Dense("x")});
  folder.Write("a.csv", OneRow(22));
  for (const int threads : {1, 3}) {
    CHECK_THROWS_WITH(ReadSteps(dataset, {.batch_size = 1, .end_step = 1, .threads = threads}),
                      StartsWith(path + ": the file has changed"));
  }
  std::filesystem::remove(path);
  CHECK_THROWS_WITH(ReadAll(dataset), StartsWith(path + ": cannot open the file"));
}

TEST_CASE("Small data is decoded once for all epochs and readers") {
  const Folder folder;
  const std::string path = folder.Write("a.csv", OneRow(1));
  const Dataset dataset = Open({path}, {Dense("x")});
  ReadAll(dataset);
  std::filesystem::remove(path);
  CHECK(ReadSteps(dataset, {.batch_size = 1, .end_step = 3, .shuffle = true})[2].dense ==
        Floats{1});
}

TEST_CASE("A flipped bit in a Parquet file with checksums is harmless, or names the file") {
  const std::string whole = ParquetBytes(
      {{"y", arrow::int8(), "[1, 0, 1, 1]"},
       {"x", arrow::list(arrow::int64()), "[[1, 2, 1, 2], null, [1, null, 2], [1, 1, 3]]"}},
      {.compressed = false, .checksums = true});
  const Folder folder;
  const Jagged expected = Jagged::FromOffsets({0, 4, 4, 6, 9}, {1, 2, 1, 2, 1, 2, 1, 1, 3});
  int errors = 0;
  for (size_t byte = 0; byte < whole.size(); ++byte) {
    CAPTURE(byte);
    std::string damaged = whole;
    damaged[byte] ^= 0x10;
    const std::string path = folder.Write("a.parquet", damaged);
    try {
      const Batch batch = ReadAll(Open({path}, {Sparse("x", 10)}));
      CHECK(batch.sparse[0] == expected);
    } catch (const std::runtime_error& error) {
      CHECK_THAT(error.what(), ContainsSubstring(path));
      ++errors;
    }
  }
  CHECK(errors > 0);
}

}  // namespace
}  // namespace tessera
