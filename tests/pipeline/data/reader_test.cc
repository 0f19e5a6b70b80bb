// Random files, limits and plans against a list of rows held in memory.

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

constexpr int64_t kTableRows = 50;
constexpr int64_t kHashRows = 1 << 30;

// A row as it should come out of the reader. Bad rows are all zeros.
struct Sample {
  float label = 0;
  float weight = 0;
  float serial = 0;  // From 1, over all files.
  std::vector<int64_t> ids;
  std::vector<float> id_weights;
  std::vector<int64_t> hashed;

  auto operator<=>(const Sample&) const = default;
};

// The cells of a file, as JSON and as text.
struct FileCells {
  std::vector<std::string> labels, serials, ids, id_weights, words;
  std::string text = "y,serial,ids,w,word\n";
};

class Corpus {
 public:
  explicit Corpus(uint32_t seed) : random_(seed) {
    for (int64_t file = 0, files = Between(1, 4); file < files; ++file) {
      FileCells cells;
      const int64_t rows = Between(file == 0 ? 1 : 0, Between(0, 1) ? 10 : 400);
      const std::string name = fmt::format("part{}", file);
      const bool as_text = Between(0, 2) == 0;
      for (int64_t row = 1; row <= rows; ++row) {
        AddRow(cells, fmt::format("{}, {} {},", name, as_text ? "line" : "row", row + as_text));
      }
      folder_.Write(name, as_text ? cells.text : AsParquet(cells));
    }
  }

  int64_t Between(int64_t least, int64_t most) { return least + random_() % (most - least + 1); }

  Dataset OpenWithRandomLimits() {
    const JobText job{
        Dense("serial") +
        Sparse("ids", kTableRows, "weights: 'w' separator: '|'", "out_of_range: DROP") +
        Sparse("word", kHashRows, "transforms { hash {} }")};
    return Open({folder_.path()}, job,
                {.resident_bytes = Between(0, 4) == 0 ? 1 << 20 : 0,
                 .shuffle_bytes = int64_t{1} << Between(8, 20),
                 .parquet_block_rows = Between(5, 150),
                 .text_block_bytes = Between(100, 4000),
                 .read_ahead_bytes = Between(0, 10'000)});
  }

  const std::vector<Sample>& samples() const { return samples_; }
  const std::vector<std::string>& bad_places() const { return bad_places_; }
  int64_t dropped_ids() const { return dropped_ids_; }

 private:
  void AddRow(FileCells& cells, const std::string& place) {
    const bool bad = Between(0, 30) == 0;
    Sample sample{.label = bad ? 2 : static_cast<float>(Between(0, 1)),
                  .weight = 1,
                  .serial = static_cast<float>(samples_.size() + 1)};
    std::vector<std::string> ids;
    std::vector<int64_t> weights;
    const int64_t length = Between(0, 200) == 0 ? 5000 : Between(0, 6);
    for (int64_t item = 0; item < length; ++item) {
      const int64_t id = Between(length > 1 ? -1 : 0, kTableRows);  // -1 is null.
      ids.push_back(id < 0 ? "null" : std::to_string(id));
      weights.push_back(Between(1, 9));
      dropped_ids_ += id == kTableRows && !bad ? 1 : 0;
      if (id >= 0 && id < kTableRows) {
        sample.ids.push_back(id);
        sample.id_weights.push_back(static_cast<float>(weights.back()));
      }
    }
    const std::string word = Between(0, 9) ? fmt::format("w{}", Between(0, Between(1, 40))) : "";
    if (!word.empty()) {
      sample.hashed.push_back(Xxh3Row(word, kHashRows));
    }
    cells.labels.push_back(fmt::to_string(sample.label));
    cells.serials.push_back(fmt::to_string(sample.serial));
    cells.ids.push_back(length == 0 && Between(0, 1) ? "null" : JsonList(ids));
    cells.id_weights.push_back(JsonList(weights));
    cells.words.push_back(word.empty() ? "null" : '"' + word + '"');
    std::ranges::replace(ids, std::string("null"), std::string());
    cells.text += fmt::format("{},{},{},{},{}\n", sample.label, sample.serial, fmt::join(ids, "|"),
                              fmt::join(weights, "|"), word);
    samples_.push_back(bad ? Sample() : sample);
    if (bad) {
      bad_places_.push_back(place);
    }
  }

  static std::string JsonList(const auto& items) {
    return fmt::format("[{}]", fmt::join(items, ","));
  }

  std::string AsParquet(const FileCells& cells) {
    const auto weight = arrow::field("element", arrow::float32(), /*nullable=*/Between(0, 1) == 0);
    return ParquetBytes({{"y", arrow::int8(), JsonList(cells.labels)},
                         {"serial", arrow::int32(), JsonList(cells.serials), Between(0, 1) == 0},
                         {"ids", arrow::list(arrow::int64()), JsonList(cells.ids)},
                         {"w", arrow::list(weight), JsonList(cells.id_weights), Between(0, 1) == 0},
                         {"word", arrow::utf8(), JsonList(cells.words)}},
                        {.group_rows = Between(20, 500),
                         .page_bytes = int64_t{1} << Between(3, 16),
                         .dictionary_bytes = Between(0, 3) * Between(30, 200),
                         .compressed = Between(0, 1) == 0,
                         .version_2_pages = Between(0, 2) == 0,
                         .offset_index = Between(0, 2) == 0});
  }

  std::mt19937 random_;
  Folder folder_;
  std::vector<Sample> samples_;
  std::vector<std::string> bad_places_;
  int64_t dropped_ids_ = 0;
};

std::vector<Sample> SamplesOf(const Batch& batch) {
  const BagList ids = BagsOf(batch.sparse[0]);
  const BagList hashed = BagsOf(batch.sparse[1]);
  std::vector<Sample> samples;
  for (int64_t row = 0; row < batch.size; ++row) {
    const auto weights = batch.sparse[0].weights.begin() + batch.sparse[0].offsets[row];
    samples.push_back({batch.labels.at(row),
                       batch.weights.at(row),
                       batch.dense.at(row),
                       ids.at(row),
                       {weights, weights + std::ssize(ids[row])},
                       hashed.at(row)});
  }
  return samples;
}

std::vector<Sample> SamplesOf(const std::vector<Batch>& batches) {
  std::vector<Sample> samples;
  for (const Batch& batch : batches) {
    std::ranges::move(SamplesOf(batch), std::back_inserter(samples));
  }
  return samples;
}

std::vector<Sample> Sorted(std::vector<Sample> samples) {
  std::sort(samples.begin(), samples.end());
  return samples;
}

int64_t StepsOf(const Dataset& dataset, int64_t batch_size) {
  return (dataset.rows() + batch_size - 1) / batch_size;
}

TEST_CASE("Each epoch has every row once: in file order, or shuffled anew") {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Corpus corpus(seed);
    const Dataset dataset = corpus.OpenWithRandomLimits();
    REQUIRE(dataset.rows() == std::ssize(corpus.samples()));
    const int64_t batch_size = corpus.Between(1, 1 << corpus.Between(1, 10));
    const int64_t steps = StepsOf(dataset, batch_size);
    const auto epoch = [&](int64_t number, bool shuffle) {
      return SamplesOf(ReadSteps(dataset, {.batch_size = batch_size,
                                           .first_step = number * steps,
                                           .end_step = (number + 1) * steps,
                                           .shuffle = shuffle,
                                           .seed = seed}));
    };
    REQUIRE((epoch(1, false) == corpus.samples()));
    const std::vector<Sample> first = epoch(0, true);
    const std::vector<Sample> second = epoch(1, true);
    REQUIRE((Sorted(first) == Sorted(corpus.samples())));
    REQUIRE((Sorted(second) == Sorted(corpus.samples())));
    REQUIRE((dataset.rows() < 100 || first != second));
  }
}

TEST_CASE("Any world size, first step and thread count sees the same global batches") {
  for (uint32_t seed = 100; seed < 180; ++seed) {
    CAPTURE(seed);
    Corpus corpus(seed);
    const Dataset dataset = corpus.OpenWithRandomLimits();
    ReadPlan plan{.batch_size = corpus.Between(1, 1 << corpus.Between(1, 10)),
                  .shuffle = corpus.Between(0, 2) > 0,
                  .seed = seed};
    const int64_t steps = StepsOf(dataset, plan.batch_size);
    plan.end_step = corpus.Between(1, 3 * steps);
    const std::vector<Batch> whole = ReadSteps(dataset, plan);

    plan.first_step = corpus.Between(0, plan.end_step - 1);
    plan.world_size = static_cast<int>(corpus.Between(1, corpus.Between(0, 3) ? 4 : 11));
    for (plan.rank = 0; plan.rank < plan.world_size; ++plan.rank) {
      plan.threads = static_cast<int>(corpus.Between(1, 3));
      int64_t step = plan.first_step;
      for (const Batch& share : ReadSteps(dataset, plan)) {
        const std::vector<Sample> global = SamplesOf(whole[step]);
        const int64_t rows =
            std::min(plan.batch_size, dataset.rows() - step++ % steps * plan.batch_size);
        REQUIRE(std::ssize(global) == rows);
        const std::vector<Sample> slice(global.begin() + rows * plan.rank / plan.world_size,
                                        global.begin() + rows * (plan.rank + 1) / plan.world_size);
        REQUIRE((SamplesOf(share) == slice));
        REQUIRE(share.sparse.batch_size() == share.size);
        REQUIRE(share.bad_rows == std::ranges::count(slice, Sample()));
      }
    }
  }
}

TEST_CASE("Bad rows and dropped ids are reported by the batch that holds them") {
  for (uint32_t seed = 200; seed < 230; ++seed) {
    CAPTURE(seed);
    Corpus corpus(seed);
    const Dataset dataset = corpus.OpenWithRandomLimits();
    // Three ranks and three rows, so that each batch names its only row.
    ReadPlan plan{.batch_size = 3,
                  .end_step = StepsOf(dataset, 3),
                  .world_size = 3,
                  .shuffle = seed % 2 == 0};
    std::vector<std::string> unreported = corpus.bad_places();
    int64_t dropped_ids = 0;
    for (; plan.rank < plan.world_size; ++plan.rank) {
      for (const Batch& batch : ReadSteps(dataset, plan)) {
        dropped_ids += batch.dropped_ids;
        const int64_t named = std::erase_if(unreported, [&](const std::string& place) {
          return batch.bad_rows > 0 && batch.bad_row_samples.at(0).find(place) != std::string::npos;
        });
        REQUIRE(named == batch.bad_rows);
      }
    }
    CHECK(unreported.empty());
    CHECK(dropped_ids == corpus.dropped_ids());
  }
}

TEST_CASE("A reader may be dropped while its threads read ahead, and stops at its plan's end") {
  Corpus corpus(1);
  const Dataset dataset = corpus.OpenWithRandomLimits();
  Batch batch;
  BatchReader(dataset, {.batch_size = 1, .end_step = INT64_MAX, .world_size = 2, .threads = 4})
      .Next(batch);
  CHECK(batch.size == 0);
  BatchReader reader(dataset, {.batch_size = 1, .end_step = 1, .threads = 4});
  reader.Next(batch);
  CHECK_THROWS_AS(reader.Next(batch), std::logic_error);
}

}  // namespace
}  // namespace tessera
