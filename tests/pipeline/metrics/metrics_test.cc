// tests/e2e/test_metrics.py checks the same metrics against scikit-learn.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "pipeline/metrics/job_metrics.h"
#include "tests/pipeline/embedding/counting_group.h"
#include "tests/pipeline/ranks.h"

namespace tessera {
namespace {

using Catch::Matchers::WithinAbs;
using Metrics = MetricValues;
using enum MeasuredHead::Output;

struct Samples {
  std::vector<float> logits;
  std::vector<float> labels;
  std::vector<float> weights;
  std::vector<uint64_t> groups;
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
    samples.groups.push_back(random() % (count / 8));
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
template <typename Result>
std::vector<Result> OnRanks(int ranks, const std::function<Result(Communicator&)>& work) {
  std::vector<Result> results(ranks);
  RunRanks(ranks, [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    results[options.rank] = work(*rendezvous.NewGroup());
    rendezvous.Leave();
  });
  return results;
}

// The ranks take the samples in turns.
Metrics MeasureShare(const Samples& samples, const MetricsConfig& config, Communicator& group) {
  JobMetrics metrics(config, group);
  for (size_t index = group.rank(); index < samples.logits.size(); index += group.size()) {
    metrics.Add({{&samples.logits[index], 1},
                 {&samples.labels[index], 1},
                 {&samples.weights[index], 1},
                 std::span(samples.groups).subspan(config.has_groups ? index : 0)});
  }
  return metrics.Reduce();
}

MetricsConfig OneLogit() {
  return {.heads = {MeasuredHead()}};
}

MetricsConfig Grouped(MeasuredHead::Output output = kLogit) {
  return {.heads = {{.output = output}}, .has_groups = true, .top_k = {1, 3}};
}

std::vector<Metrics> Measure(const Samples& samples, int ranks,
                             const MetricsConfig& config = OneLogit()) {
  return OnRanks<Metrics>(
      ranks, [&](Communicator& group) { return MeasureShare(samples, config, group); });
}

double AucInBins(const Samples& samples, int ranks, size_t bins) {
  const auto auc = [&](Communicator& group) {
    BinaryMetrics metrics(bins);
    for (size_t index = group.rank(); index < samples.logits.size(); index += ranks) {
      metrics.Add(samples.logits[index], samples.labels[index], samples.weights[index]);
    }
    return metrics.Reduce(group).at("auc");
  };
  return OnRanks<double>(ranks, auc).back();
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
  const double alone = AucInBins(samples, 1, 128);
  CHECK(alone != AucOfAllPairs(samples));
  CHECK_THAT(alone, WithinAbs(AucOfAllPairs(samples), 0.01));
  CHECK_THAT(AucInBins(samples, 3, 128), WithinAbs(alone, 1e-12));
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

TEST_CASE("within a group, tied samples share the ranks that they cover") {
  // The third sample weighs nothing. Group 8 has no positive, and group 9 no negative.
  const Samples samples = {.logits = {3, 2, 2.5, 2, 2, 1, 5, 5},
                           .labels = {0, 1, 1, 0, 0, 1, 0, 1},
                           .weights = {1, 1, 0, 1, 1, 1, 1, 3},
                           .groups = {7, 7, 7, 7, 7, 7, 8, 9}};
  const Metrics metrics = Measure(samples, 2, Grouped())[0];
  const double second = 1 / std::log2(3.0);
  CHECK_THAT(metrics.at("grouped_auc"), WithinAbs(1.0 / 6, 1e-15));
  CHECK_THAT(metrics.at("recall@1"), WithinAbs(0.75, 1e-15));
  CHECK_THAT(metrics.at("recall@3"), WithinAbs((1.0 / 3 + 3) / 4, 1e-15));
  CHECK_THAT(metrics.at("ndcg@3"), WithinAbs(((second + 0.5) / 3 / (1 + second) + 3) / 4, 1e-15));
}

TEST_CASE("every listed metric is given, the same on any number of ranks") {
  const MetricsConfig config = Grouped(GENERATE(kLogit, kValue));
  const Samples samples = RandomSamples(900);
  const Metrics alone = Measure(samples, 1, config)[0];
  const std::vector<Metrics> shared = Measure(samples, 3, config);
  CHECK(shared[0] == shared[2]);
  CHECK(alone.size() == MetricNamesOf(config).size());
  CHECK(alone.contains(DefaultMetricOf(config)));
  for (const auto& [name, value] : alone) {
    CHECK_THAT(shared[0].at(name), WithinAbs(value, 1e-12));
  }
}

TEST_CASE("groups are measured by all ranks, a small part at a time") {
  constexpr int kRanks = 4;
  constexpr int64_t kSamples = 40'000;
  const auto received = [&](Communicator& group) {
    CountingGroup counted(group);
    GroupedMetrics metrics({}, {10}, counted);
    for (int64_t sample = 0; group.rank() == 0 && sample < kSamples; ++sample) {
      metrics.Add(sample / 4 * kRanks, 0, 1, 1);
    }
    metrics.Reduce();
    return counted.received_bytes;
  };
  const double share = 24.0 * kSamples / kRanks;
  for (const auto& bytes : OnRanks<std::vector<int64_t>>(kRanks, received)) {
    CHECK_THAT(std::reduce(bytes.begin(), bytes.end()), WithinAbs(share, share / 10));
    CHECK(std::ranges::max(bytes) < share / 10);
  }
}

TEST_CASE("two towers are measured by their own item's rank in the batch") {
  const MetricsConfig config = {.heads = {{.output = kSimilarity, .has_label = false}},
                                .top_k = {2}};
  const auto solo = NewSoloCommunicator();
  JobMetrics metrics(config, *solo);
  const std::vector<float> ones(3, 1);
  const std::vector<float> weights = {1, 2, 1};
  const std::vector<float> ranks = {0, 0, 1, 3, 2, 0};
  const std::vector<float> losses = {1, 2, 7};
  metrics.Add({ones, ones, weights, {}, ranks, losses});
  const Metrics found = metrics.Reduce();
  CHECK(found.size() == 3);
  CHECK(found.at("softmax_loss") == 3);
  CHECK(found.at("recall@2") == 1.5 / 4);
  CHECK_THAT(found.at("ndcg@2"), WithinAbs((1 + 0.5 / std::log2(3.0)) / 4, 1e-15));
}

}  // namespace
}  // namespace tessera
