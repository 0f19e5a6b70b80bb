#include "pipeline/data/synth.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <functional>
#include <numeric>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

SynthOptions Small(const Folder& folder) {
  return {.out = folder.path(),
          .samples = 5000,
          .eval_samples = 100,
          .dense_features = 2,
          .table_rows = {10, 1000},
          .bag_sizes = {1, 5},
          .weighted_share = 0.3};
}

Batch Read(const Folder& folder, const std::string& name) {
  return ReadAll(
      Open({folder.path() / name},
           {.features = Dense("dense_0") + Dense("dense_1") + Sparse("sparse_0", 10) +
                        Sparse("sparse_1", 1000, "separator: '|' weights: 'sparse_1_weight'"),
            .label = "label"}));
}

TEST_CASE("All formats hold the same rows, and another seed or split other ones") {
  const Folder folder;
  SynthOptions options = Small(folder);
  CHECK(WriteSynthetic(options) == folder.path() / "job.yaml");
  const Batch parquet = Read(folder, "train.parquet");
  REQUIRE(parquet.size == 5000);
  CHECK(parquet.bad_row_samples.empty());
  for (const auto& [format, name] :
       {std::pair(SynthFormat::kCsv, "train.csv"), std::pair(SynthFormat::kTsv, "train.tsv")}) {
    options.format = format;
    WriteSynthetic(options);
    const Batch text = Read(folder, name);
    CHECK((text.labels == parquet.labels && text.dense == parquet.dense));
    CHECK(text.sparse == parquet.sparse);
    CHECK_THAT(folder.Read("job.yaml"), ContainsSubstring(name) && ContainsSubstring("separator"));
  }
  const Batch eval = Read(folder, "eval.parquet");
  REQUIRE(eval.size == 100);
  CHECK(!std::equal(eval.dense.begin(), eval.dense.end(), parquet.dense.begin()));
  options.seed = 1;
  WriteSynthetic(options);
  CHECK((Read(folder, "train.tsv").dense != parquet.dense));
}

TEST_CASE("Lists are of fixed length, or vary from empty to twice the size") {
  const Folder folder;
  SynthOptions options = Small(folder);
  options.eval_samples = 0;
  for (const bool fixed : {false, true}) {
    options.fixed_lengths = fixed;
    WriteSynthetic(options);
    const BagList bags = BagsOf(Read(folder, "train.parquet").sparse[1]);
    const auto [shortest, longest] = std::ranges::minmax(bags, {}, std::ranges::size);
    CHECK(shortest.size() == (fixed ? 5 : 0));
    CHECK(longest.size() == (fixed ? 5 : 10));
  }
  CHECK(!std::filesystem::exists(folder.path() / "eval.parquet"));
  CHECK_THAT(folder.Read("job.yaml"), !ContainsSubstring("eval"));
}

TEST_CASE("Ids follow Zipf's law") {
  const Folder folder;
  SynthOptions options = Small(folder);
  options.samples = 40'000;
  for (const double exponent : {0.0, 0.5, 1.0, 1.05, 2.0}) {
    CAPTURE(exponent);
    options.zipf = exponent;
    WriteSynthetic(options);
    const Batch batch = Read(folder, "train.parquet");
    std::vector<double> counts(10);
    std::vector<double> law(10);
    for (int id = 0; id < 10; ++id) {
      counts[id] = static_cast<double>(std::ranges::count(batch.sparse[0].values, id));
      law[id] = std::pow(id + 1, -exponent);
    }
    CHECK(!std::ranges::is_sorted(counts, std::greater()));
    std::ranges::sort(counts, std::greater());
    for (int rank = 0; rank < 10; ++rank) {
      const double expected = 40'000 * law[rank] / std::reduce(law.begin(), law.end());
      CHECK(std::abs(counts[rank] - expected) < 4 * std::sqrt(expected));
    }
  }
}

TEST_CASE("Labels depend on the ids") {
  const Folder folder;
  SynthOptions options = Small(folder);
  options.zipf = 0;
  WriteSynthetic(options);
  const Batch batch = Read(folder, "train.parquet");
  std::vector<float> clicks(10);
  for (int64_t row = 0; row < batch.size; ++row) {
    clicks[batch.sparse[0].values[row]] += batch.labels[row];
  }
  // Each id has about 500 rows, so chance alone would spread their clicks by some 40.
  CHECK(std::ranges::max(clicks) - std::ranges::min(clicks) > 150);
}

TEST_CASE("Bad options and unwritable folders are refused") {
  const Folder folder;
  SynthOptions options = Small(folder);
  options.out = folder.Write("file", "");
  CHECK_THROWS_WITH(WriteSynthetic(options),
                    ContainsSubstring("cannot write " + options.out.string()));
  options.zipf = NAN;
  CHECK_THROWS_AS(WriteSynthetic(options), std::invalid_argument);
  options = Small(folder);
  options.table_rows = {10, 0};
  CHECK_THROWS_WITH(WriteSynthetic(options), ContainsSubstring("number of rows is 0"));
}

}  // namespace
}  // namespace tessera
