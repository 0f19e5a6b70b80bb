// The ways in which a text file may be written.

#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>
#include <tuple>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;

constexpr int64_t kRows = 1 << 30;

JobText PriceAndCity(const std::string& data = "") {
  return {Dense("price") + Sparse("city", kRows, "transforms { hash {} }"), data};
}

Batch Read(const std::string& bytes, const JobText& job = PriceAndCity()) {
  const Folder folder;
  return ReadAll(Open({folder.Write("a.csv", bytes)}, job));
}

// Why the file, or its first bad row, is refused.
std::string Complaint(const std::string& bytes, const JobText& job = PriceAndCity()) {
  try {
    return Read(bytes, job).bad_row_samples.at(0);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

BagList Hashed(const std::vector<std::string>& ids) {
  BagList bags;
  for (const std::string& id : ids) {
    bags.push_back(id.empty() ? std::vector<int64_t>() : std::vector{Xxh3Row(id, kRows)});
  }
  return bags;
}

TEST_CASE("Ordinary files read like a clean one") {
  struct File {
    std::string bytes;
    std::string data;
  };
  const std::vector<File> files = {
      {"y,price,city\n1,1234.5,Rio\n0,,La Paz\n"},
      {"y|price|city\r\n1|1234.5|Rio\r\n0||La Paz"},
      {"city\tprice\ty\nRio\t1.2345e3\tTRUE\nLa Paz\tNA\tFalse\n"},
      {"y;price;city\nyes;1234,5;Rio\nNo;n/a;La Paz\n"},
      {"y;price;city\n1;1.234,5;Rio\n-1;;La Paz\n;;\n;;\n"},
      {"y;price;city\n+1;1\u00A0234,5;Rio\n-1,0;#N/A;La Paz\n"},
      {"y,price,city\n1,\"1,234.5\",Rio\n0,\"NA\",\"La Paz\"\n"},
      {"y,price,city\n1,\"1234,5\",Rio\n0,\\N,La Paz\n"},
      {" Y , PRICE , \"City\" \n1, 1234.5, \"Rio\" \n   \n\"\",\"\",\"\"\n0, null,  La Paz \n"},
      {"\"Sales, 5\" disks\n,,\n# of 2024\n\ny,price,city\n1,1234.5,Rio\n0,,La Paz\n"},
      {"sep=;\ny;price;city;\n1;1234.5;Rio;\n0;;La Paz;\n"},
      {"y,price,city\n1,1234.5,Rio,\n0,,La Paz,\n"},
      {"y,price,city,\n1,1234.5,Rio\n0,,La Paz\n"},
      {"y,\"two\nlines\",price,city\n1,\"\"\"\",1234.5,Rio\n0, \"a,\nb\" ,,La Paz\n"},
      {"1;1234,5;Rio\n0;;La Paz\n", "columns: ['y', 'price', 'city']"},
      {"Title\nCity,Y,Price\nRio,1,1234.5\nLa Paz,0,\n", "columns: ['y', 'price', 'city']"},
      {"a,b,c\n1,1234.5,Rio\n0,,La Paz\n",
       "columns: ['y', 'price', 'city'] text { skip_lines: 1 }"},
      {"1,2,3\ny,price,city\n1,1234.5,Rio\n0,,La Paz\n", "text { skip_lines: 1 }"},
      {"y price city\n1 1234.5 Rio\n0  \"La Paz\"\n", "text { delimiter: ' ' }"},
  };
  for (const auto& [bytes, data] : files) {
    CAPTURE(bytes);
    const Batch batch = Read(bytes, PriceAndCity(data));
    CAPTURE(batch.bad_row_samples);
    CHECK(batch.bad_rows == 0);
    CHECK(batch.labels == Floats{1, 0});
    CHECK(batch.dense == Floats{1234.5, 0});
    CHECK(BagsOf(batch.sparse[0]) == Hashed({"Rio", "La Paz"}));
  }
}

TEST_CASE("What could be read in two ways is refused, with the place and the remedy") {
  const std::vector<std::vector<std::string>> cases = {
      {"y,price,city\n1,2,a\n0,\"1,234\",b\n", R"(line 3, column "price")", "data.text.decimal"},
      {"y;price;city\n1;1.234;a\n", R"("1.234" has a decimal mark)", "data.text.decimal"},
      {"y\tprice\tcity\n1\t0,5\ta\n1\t1.234\ta\n", "line 3", "data.text.decimal"},
      {"y;price;city\n1;0,5;a\n1;1,5;a\n1;2.5;a\n", "line 4", "contradict"},
      {"y,price,city\n1,2,NA\n", R"("NA" could be an id)", "data.text.na_ids"},
      {"y,price,city\n1,2,a\n-1,2,a\n0,2,a\n", "line 3", "could mean no or unknown"},
      {"y,price,city\n1,2,K\xF6ln\n", "line 2", "Save the file as UTF-8"},
      {"y,price,city\n1,2,5,a\n0,1,b\n", "line 2", "the row has 4 cells"},
      {"y,price,city\n1,2,5,\n0,1,b\n", "line 2", "the row has 4 cells"},
      {"city,price,y\na,1,0\nb,2,1\nTotal,3,1\n", "line 4", "sum up the others"},
      {"y,price,city,\"note\n1,2,a,b\n", "line 1 opens a quote", "whole cell in quotes"},
      {"y,price,city\n1,2,1.23457E+18\n", "line 2", "lost its last digits"},
      {"y,price,city\n1,2,1.2345678901234568e+18\n", "line 2", "lost its last digits"},
      {"0,1,a\ny,price,city\n1,2,b\n", "line 1 looks like a row", "skip_lines: 1"},
      {"y,Price,PRICE,city\n1,2,3,a\n", R"(column "Price" or column "PRICE")", "Spell it"},
      {"Title\n\ny,prize,city\n1,2,a\n", R"(no column "price")", R"(nearest name is "prize")"},
      {std::string(1 << 19, '\n') + "y,price,city\n1,2,a\n", "blank or skipped", "Remove them"},
  };
  for (const std::vector<std::string>& each : cases) {
    CAPTURE(each[0].substr(0, 100));
    CHECK_THAT(Complaint(each[0]), ContainsSubstring(each[1]) && ContainsSubstring(each[2]));
  }
  CHECK_THAT(Complaint("1;0,5\n0;1,5\n", {Dense("x"), "columns: ['y', 'x']"}),
             ContainsSubstring(R"(by ";" or by ",". Say which in data.text.delimiter)"));
  CHECK_THAT(Complaint("y,x\n1,2\n", {Dense("x") + Dense("X")}),
             ContainsSubstring(R"(both "x" and "X" would be column "x")"));
  CHECK(Read("y,Unit Price\n1,\u22122\n", {Dense("unit_price")}).dense == Floats{-2});
  CHECK(Read("y,X,x\n1,2,3\n", {Dense("x") + Dense("X")}).dense == Floats{3, 2});
}

TEST_CASE("Other numbers, or the job, settle what 1,234 and 1.234 are") {
  const auto prices = [](const std::string& bytes, const std::string& data = "") {
    const Batch batch = Read(bytes, {Dense("price"), data});
    CHECK(batch.bad_rows == 0);
    return batch.dense;
  };
  CHECK(prices("y,price\n1,1.234\n") == Floats{1.234F});
  CHECK(prices("y,price\n1,\"1,234\"\n1,0.5\n") == Floats{1234, 0.5});
  CHECK(prices("y\tprice\n1\t1,234\n1\t1,000,000\n") == Floats{1234, 1e6});
  CHECK(prices("y\tprice\n1\t1,234\n1\t0,125\n") == Floats{1.234F, 0.125});
  CHECK(prices("y;price\n1;1,234\n1;1.234\n0,5;1\n") == Floats{1.234F, 1234, 1});
  CHECK(prices("y;price\n1;1,234\n", "text { decimal: '.' }") == Floats{1234});
  CHECK(prices("y;price\n1;1,234\n", "text { decimal: ',' }") == Floats{1.234F});

  // Lists of ids say nothing about numbers, and 7,0 is the id 7.
  const JobText job = {Dense("price") + Sparse("x", 10, "separator: ','")};
  CHECK(Read("y\tprice\tx\n1\t1.234\t1,2\n", job).dense == Floats{1.234F});
  CHECK(BagsOf(Read("y;price;city\n1;0,5;7,0\n").sparse[0]) == Hashed({"7"}));
}

TEST_CASE("NA among ids is what its quotes or the job say") {
  const std::string bytes = "y,price,city\n1,1,\"NA\"\n1,1,NA\n1,1,\" a \"\n";
  CHECK(BagsOf(Read(bytes, PriceAndCity("text { na_ids: MISSING }")).sparse[0]) ==
        Hashed({"NA", "", " a "}));
  CHECK(BagsOf(Read(bytes, PriceAndCity("text { na_ids: TEXT }")).sparse[0]) ==
        Hashed({"NA", "NA", " a "}));
  CHECK(BagsOf(Read("y,x\n1,NA\n1,true\n", {Sparse("x", 2)}).sparse[0]) == BagList{{}, {1}});
}

std::string Utf16(const std::u16string& text, bool is_big_endian) {
  std::string bytes;
  for (const char16_t unit : u"\uFEFF" + text) {
    bytes += static_cast<char>(is_big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(is_big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST_CASE("Compressed and UTF-16 text gives the plain file's batches, from any step") {
  // Longer than the sample that tells the dialect, so that characters get cut between reads.
  std::string plain = "y,price,city\r\n";
  std::u16string wide(plain.begin(), plain.end());
  std::mt19937 random(1);
  for (int row = 0; row < 20'000; ++row) {
    const std::string start = fmt::format("{},{},{}", row % 2, row, random() % 1000);
    plain += start + "\U0001F600\u00E9\U0001F600\r\n";
    wide += std::u16string(start.begin(), start.end()) + u"\U0001F600\u00E9\U0001F600\r\n";
  }
  const auto batches = [](const std::string& bytes) {
    const Folder folder;
    const Dataset dataset = Open({folder.Write("a", bytes)}, PriceAndCity(),
                                 {.resident_bytes = 0, .text_block_bytes = 10'001});
    CHECK(dataset.rows() == 20'000);
    return ReadSteps(
        dataset,
        {.batch_size = 5000, .first_step = 3, .end_step = 8, .shuffle = true, .threads = 2});
  };
  const std::vector<Batch> expected = batches(plain);
  const std::string head = plain.substr(0, 1001);
  const std::string tail = plain.substr(1001);
  for (const std::string& bytes : {Gzip(plain), Zstd(plain), Gzip(head) + Gzip(tail),
                                   Zstd(head) + Zstd(tail), Utf16(wide, false), Utf16(wide, true),
                                   Gzip(Utf16(wide, false)), Zstd("\xEF\xBB\xBF" + plain)}) {
    CHECK(std::ranges::equal(batches(bytes), expected, [](const Batch& left, const Batch& right) {
      return left.dense == right.dense && left.sparse[0] == right.sparse[0];
    }));
  }
  for (const std::string& whole : {Gzip(plain), Zstd(plain), Utf16(wide, false)}) {
    CHECK_THAT(Complaint(whole.substr(0, whole.size() - 1)), ContainsSubstring("cut short"));
  }
}

TEST_CASE("Any text is read or refused, and the same wherever blocks are cut") {
  const std::vector<std::string> pieces = {"1",  "0",  ",",  ",", ",", ";",  "\"", " ",
                                           "\n", "\n", "\r", "a", ".", "NA", "\t"};
  const auto outcome = [](const std::string& path, int64_t block_bytes) {
    try {
      const Batch batch = ReadAll(Open({path}, PriceAndCity(), {.text_block_bytes = block_bytes}));
      return std::tuple(batch.dense, batch.sparse[0].values, batch.bad_row_samples);
    } catch (const std::runtime_error& error) {
      return std::tuple(Floats(), std::vector<int64_t>(), std::vector<std::string>{error.what()});
    }
  };
  const Folder folder;
  for (uint32_t seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    std::string text = "y,price,city\n";
    for (int piece = 0; piece < 30; ++piece) {
      text += random() % 8 == 0 ? "\n1,2," : pieces[random() % pieces.size()];
    }
    CAPTURE(text);
    const std::string path = folder.Write("a.csv", text);
    REQUIRE(outcome(path, 1 + static_cast<int64_t>(random() % 20)) == outcome(path, 1 << 20));
  }
}

TEST_CASE("Rows to be scored may be written otherwise, and keep their place if they are empty") {
  const auto scored = [](const std::string& bytes) {
    const Folder folder;
    const JobText job =
        PriceAndCity("columns: ['y', 'price', 'city'] text { delimiter: '|' skip_lines: 1 }");
    return ReadAll(OpenForScoring({folder.Write("a.csv", bytes)}, job)).dense;
  };
  CHECK(scored("Title\n1|2|a\n") == Floats{2});
  CHECK(scored("Title\n2|a\n") == Floats{2});
  CHECK(scored("City;Price\na;2,5\n;\n\nb;3\n") == Floats{2.5, 0, 3});
  CHECK(scored("y,price,city\n1,2,a\n,,\n") == Floats{2});
}

TEST_CASE("The job's decimal comma gives way to what a file to be scored shows") {
  const auto scored = [](const std::string& bytes) {
    const Folder folder;
    const JobText job = PriceAndCity("text { decimal: ',' }");
    return ReadAll(OpenForScoring({folder.Write("a.csv", bytes)}, job));
  };
  CHECK(scored("price;city\n1.234;a\n").dense == Floats{1234});
  CHECK(scored("price,city\n1.234,a\n0.5,a\n").dense == Floats{1.234F, 0.5});
  CHECK(scored("price,city\n1.234,a\n").bad_rows == 1);
}

TEST_CASE("Spaces around a list's items do not count") {
  const JobText job = {Sparse("x", kRows, "separator: ',' transforms { hash {} }")};
  CHECK(BagsOf(Read("y;x\n1;a , b\n", job).sparse[0]) ==
        BagList{{Xxh3Row("a", kRows), Xxh3Row("b", kRows)}});
}

}  // namespace
}  // namespace tessera
