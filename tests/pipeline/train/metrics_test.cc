#include "pipeline/train/metrics.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <random>

#include "tests/pipeline/ranks.h"

namespace tessera {
namespace {

using Catch::Matchers::WithinAbs;
using Metrics = std::map<std::string, double>;

struct Samples {
  std::vector<float> logits;
  std::vector<float> labels;
  std::vector<float> weights;
};

// A third of the logits are whole numbers, and so tied.
Samples RandomSamples(int count) {
  std::mt19937_64 random(3);
  Samples samples;
  for (int index = 0; index < count; ++index) {
    const float label = std::bernoulli_distribution(0.3)(random) ? 1 : 0;
    const float logit = std::normal_distribution<float>(label - 1, 1)(random);
    samples.logits.push_back(index % 3 == 0 ? std::round(logit) : logit);
    samples.labels.push_back(label);
    samples.weights.push_back(static_cast<float>(index % 4));
  }
  return samples;
}

double AucOfAllPairs(const Samples& samples) {
  double right = 0;
  double all = 0;
  for (size_t positive = 0; positive < samples.logits.size(); ++positive) {
    for (size_t negative = 0; negative < samples.logits.size(); ++negative) {
      if (samples.labels[positive] != 1 || samples.labels[negative] != 0) continue;
      const double weight = samples.weights[positive] * samples.weights[negative];
      all += weight;
      if (samples.logits[positive] > samples.logits[negative]) right += weight;
      if (samples.logits[positive] == samples.logits[negative]) right += weight / 2;
    }
  }
  return right / all;
}

// Every rank's result.
std::vector<Metrics> Measure(const Samples& samples, int ranks, size_t max_bins = 1 << 20) {
  std::vector<Metrics> results(ranks);
  RunRanks(ranks, [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const auto group = rendezvous.NewGroup();
    BinaryMetrics metrics(max_bins);
    for (size_t index = options.rank; index < samples.logits.size(); index += ranks) {
      metrics.Add({&samples.logits[index], 1}, {&samples.labels[index], 1},
                  {&samples.weights[index], 1});
    }
    results[options.rank] = metrics.Reduce(*group);
    rendezvous.Leave();
  });
  return results;
}

TEST_CASE("AUC is that of all pairs over all ranks") {
  const Samples samples = RandomSamples(900);
  const double expected = AucOfAllPairs(samples);
  for (const Metrics& metrics : Measure(samples, GENERATE(1, 3, 5))) {
    CHECK_THAT(metrics.at("auc"), WithinAbs(expected, 1e-12));
  }
}

TEST_CASE("with too few bins, AUC stays close and does not depend on the ranks") {
  const Samples samples = RandomSamples(900);
  const double alone = Measure(samples, 1, 128)[0].at("auc");
  CHECK(alone != AucOfAllPairs(samples));
  CHECK_THAT(alone, WithinAbs(AucOfAllPairs(samples), 0.01));
  CHECK_THAT(Measure(samples, 3, 128)[2].at("auc"), WithinAbs(alone, 1e-12));
}

TEST_CASE("the base rate as a constant score is the yardstick") {
  const auto logit = static_cast<float>(std::log(1.0 / 3));
  const Metrics metrics = Measure({{logit, logit}, {1, 0}, {1, 3}}, 2)[1];
  CHECK_THAT(metrics.at("log_loss"), WithinAbs(-(std::log(0.25) + 3 * std::log(0.75)) / 4, 1e-7));
  CHECK_THAT(metrics.at("normalized_entropy"), WithinAbs(1, 1e-7));
  CHECK_THAT(metrics.at("calibration"), WithinAbs(1, 1e-7));
  CHECK(metrics.at("auc") == 0.5);
}

TEST_CASE("what the samples leave undefined is absent") {
  const Metrics one_class = Measure({{1, 2}, {0, 0}, {1, 1}}, 1)[0];
  CHECK(one_class.size() == 1);
  CHECK(one_class.contains("log_loss"));
  CHECK(Measure({{1}, {1}, {0}}, 1)[0].empty());
  CHECK_THROWS_WITH(Measure({{NAN}, {1}, {1}}, 1),
                    Catch::Matchers::ContainsSubstring("not finite"));
}

}  // namespace
}  // namespace tessera
