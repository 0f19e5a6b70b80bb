// Random tilings, on real communicators, against tables that are not cut at all.

#include "pipeline/embedding/sharded_embeddings.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/random.h"
#include "pipeline/device/cpu_device.h"
#include "pipeline/embedding/positions.h"
#include "tests/pipeline/random_jobs.h"
#include "tests/pipeline/ranks.h"

namespace tessera {
namespace {

constexpr int kTilings = 150;
constexpr int kSteps = 2;
constexpr int64_t kMaxBatch = 6;
constexpr int64_t kLeadingColumns = 3;
constexpr uint64_t kSeed = 7;
constexpr float kRate = 0.125F;
// Values are of order 1, and none is the sum of more than a few hundred terms.
constexpr double kTolerance = 256 * std::numeric_limits<float>::epsilon();

struct Case {
  Tiling tiling;
  std::vector<std::vector<KeyedJagged>> batches;  // By step, then rank.
};

Case RandomCase(int seed, int world_size) {
  std::mt19937_64 random(seed);
  Case made = {RandomTiling(random, world_size), std::vector<std::vector<KeyedJagged>>(kSteps)};
  for (std::vector<KeyedJagged>& step : made.batches) {
    while (std::ssize(step) < world_size) {
      step.push_back(RandomBags(random, made.tiling, RandomBetween(random, 0, kMaxBatch)));
    }
  }
  return made;
}

float GradientOf(int rank, int64_t sample, int64_t column) {
  return static_cast<float>(std::sin(1 + rank * 1000 + sample * 100 + column));
}

// What one rank holds: its pooled embeddings of every step, and then its tiles, in any order.
struct Outcome {
  std::vector<double> pooled;
  std::vector<std::vector<double>> tables;  // Not a number where the rank has no tile.
};

class UnshardedModel {
 public:
  explicit UnshardedModel(const Tiling& tiling) : tiling_(tiling) {
    for (const TiledTable& table : tiling.tables) {
      std::vector<double>& weights = tables.emplace_back();
      const auto bound = static_cast<float>(1 / std::sqrt(table.rows));
      for (int64_t index = 0; index < table.rows * table.dim; ++index) {
        const uint64_t row_key = DeriveKey(KeyOf(kSeed, table.name), index / table.dim);
        weights.push_back(UniformFromBits(RandomBits(row_key, index % table.dim), bound));
      }
    }
  }

  // Appends to each rank's pooled values.
  void Step(const std::vector<KeyedJagged>& batches, std::vector<std::vector<double>>& pooled) {
    const std::vector<std::vector<double>> before = tables;
    for (int rank = 0; rank < tiling_.world_size; ++rank) {
      for (int64_t sample = 0; sample < batches[rank].batch_size(); ++sample) {
        int64_t column = kLeadingColumns;
        for (size_t index = 0; index < tiling_.features.size(); ++index) {
          const PooledFeature& feature = tiling_.features[index];
          for (int32_t place = 0; place < tiling_.tables[feature.table].dim; ++place) {
            pooled[rank].push_back(PoolAndUpdate(before, feature, batches[rank][index], sample,
                                                 place, GradientOf(rank, sample, column++)));
          }
        }
      }
    }
  }

  std::vector<std::vector<double>> tables;

 private:
  double PoolAndUpdate(const std::vector<std::vector<double>>& before, const PooledFeature& feature,
                       const Jagged& bags, int64_t sample, int32_t place, double gradient) {
    const int64_t begin = bags.offsets[sample];
    const int64_t end = bags.offsets[sample + 1];
    double sum = 0;
    for (int64_t position = begin; position < end; ++position) {
      double weight = feature.pooling == Pooling::kWeightedSum ? bags.weights[position] : 1;
      if (feature.pooling == Pooling::kMean) weight /= end - begin;
      const int64_t element = bags.values[position] * tiling_.tables[feature.table].dim + place;
      sum += weight * before[feature.table][element];
      tables[feature.table][element] -= kRate * weight * gradient;
    }
    return sum;
  }

  const Tiling& tiling_;
};

void DescribeBatch(RoutedBatch& batch, int64_t size, Communicator& group) {
  std::vector<std::string> messages;
  for (int peer = 0; peer < group.size(); ++peer) {
    std::vector<int64_t> words = {size};
    std::ranges::copy(batch.CountsFor(peer), std::back_inserter(words));
    messages.emplace_back(reinterpret_cast<const char*>(words.data()), words.size() * 8);
  }
  std::vector<std::vector<int64_t>> received;
  std::vector<int64_t> sizes;
  std::vector<std::span<const int64_t>> counts;
  for (const std::string& message : ExchangeMessages(group, messages)) {
    std::vector<int64_t>& words = received.emplace_back(message.size() / 8);
    std::memcpy(words.data(), message.data(), message.size());
    sizes.push_back(words.front());
    counts.push_back(std::span(words).subspan(1));
  }
  batch.Describe(sizes, counts);
}

std::vector<std::vector<double>> WholeTables(const Route& route, const LocalTables& tables) {
  std::vector<std::vector<double>> whole;
  whole.reserve(route.tiling.tables.size());
  for (const TiledTable& table : route.tiling.tables) {
    whole.emplace_back(table.rows * table.dim, std::numeric_limits<double>::quiet_NaN());
  }
  for (size_t index = 0; index < route.local_tiles.size(); ++index) {
    const auto& [table, tile] = route.local_tiles[index];
    const auto* weight = static_cast<const float*>(tables.tiles().host[index].weights);
    for (int64_t row = tile.row_begin; row < tile.row_end; ++row) {
      for (int64_t column = tile.column_begin; column < tile.column_end; ++column) {
        whole[table][row * route.tiling.tables[table].dim + column] = *weight++;
      }
    }
  }
  return whole;
}

Outcome RunSharded(const Case& job, Communicator& group) {
  CpuDevice device(1);
  const Route route(job.tiling, group.rank(), kLeadingColumns);
  LocalTables tables(device, route, OptimizerKind::kSgd, kSeed);
  tables.Initialize(nullptr);
  tables.Draw(nullptr);
  ShardedEmbeddings embeddings(device, {&route, 1}, kMaxBatch);
  RoutedBatch batch(device, route, tables);
  Outcome outcome;
  for (const std::vector<KeyedJagged>& step : job.batches) {
    const int64_t size = step[group.rank()].batch_size();
    batch.Pack(step[group.rank()]);
    DescribeBatch(batch, size, group);
    batch.Exchange(group, nullptr);
    batch.Sort(nullptr);
    embeddings.Forward(batch, 0, group, nullptr);
    const Matrix pooled = embeddings.Pooled(0, size);
    for (int64_t sample = 0; sample < size; ++sample) {
      for (int64_t column = kLeadingColumns; column < pooled.columns; ++column) {
        const int64_t element = sample * pooled.stride + column;
        outcome.pooled.push_back(pooled.data[element]);
        embeddings.Gradients(size).data[element] = GradientOf(group.rank(), sample, column);
      }
    }
    embeddings.ReturnGradients(batch, group, nullptr);
    const OptimizerStep sgd = {.kind = OptimizerKind::kSgd, .lr = kRate};
    embeddings.Update(batch, sgd, nullptr);
    const std::span<float> replicated = tables.replicated_gradients();
    group.AllReduce(replicated.data(), std::ssize(replicated), nullptr);
    device.kernels().UpdateReplicatedRows(tables.tiles(), sgd, nullptr);
  }
  outcome.tables = WholeTables(route, tables);
  return outcome;
}

int64_t CountClose(const std::vector<double>& found, const std::vector<double>& expected) {
  int64_t count = 0;
  for (size_t index = 0; index < found.size(); ++index) {
    count += std::abs(found[index] - expected[index]) <= kTolerance ? 1 : 0;
  }
  return count;
}

TEST_CASE("every tiling pools and updates like whole tables") {
  const int world_size = GENERATE(1, 2, 3, 4);
  std::vector<std::vector<Outcome>> outcomes(world_size);
  RunRanks(world_size, [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const auto group = rendezvous.NewGroup();
    for (int seed = 0; seed < kTilings; ++seed) {
      outcomes[options.rank].push_back(RunSharded(RandomCase(seed, world_size), *group));
    }
    rendezvous.Leave();
  });

  for (int seed = 0; seed < kTilings; ++seed) {
    CAPTURE(world_size, seed);
    const Case job = RandomCase(seed, world_size);
    UnshardedModel model(job.tiling);
    std::vector<std::vector<double>> pooled(world_size);
    for (const std::vector<KeyedJagged>& step : job.batches) {
      model.Step(step, pooled);
    }
    for (int rank = 0; rank < world_size; ++rank) {
      REQUIRE(outcomes[rank][seed].pooled.size() == pooled[rank].size());
      REQUIRE(CountClose(outcomes[rank][seed].pooled, pooled[rank]) == std::ssize(pooled[rank]));
    }
    for (size_t table = 0; table < model.tables.size(); ++table) {
      int64_t right = 0;
      for (int rank = 0; rank < world_size; ++rank) {
        right += CountClose(outcomes[rank][seed].tables[table], model.tables[table]);
      }
      const int copies = job.tiling.tables[table].replicated ? world_size : 1;
      REQUIRE(right == copies * std::ssize(model.tables[table]));
    }
  }
}

TEST_CASE("a bag keeps its heaviest positions, of equal ones the earlier, in their order") {
  const Jagged bags =
      Jagged::FromOffsets({0, 0, 1, 4, 10}, {10, 20, 21, 22, 30, 31, 32, 33, 34, 35});
  const std::vector<float> weights = {1, 3, 1, 2};
  Jagged kept;
  KeepHeaviest(bags, weights, 2, kept);
  CHECK(kept == Jagged::FromOffsets({0, 0, 1, 3, 5}, {10, 20, 21, 31, 33}, {0, 0, 1, 1, 3}));
  std::vector<float> positions;
  ListPositions(bags, 4, positions);
  CHECK(positions == std::vector<float>{0, 0, 1, 2, 0, 1, 2, 3, 3, 3});
}

TEST_CASE("the size of a table of more than 2^31 elements is right") {
  constexpr int64_t kRows = 3'000'000'000;
  const TiledTable table = {.rows = kRows, .dim = 16, .tiles = {{0, kRows, 0, 16}}};
  const Route route({.tables = {table}, .features = {{}}}, 0, 0);
  CHECK(LocalTables::BytesFor(route, OptimizerKind::kRowwiseAdagrad) == kRows * 17 * 4);
  CHECK(LocalTables::BytesFor(route, OptimizerKind::kAdam) == kRows * 48 * 4);
}

}  // namespace
}  // namespace tessera
