#include <catch2/catch_test_macros.hpp>
#include <set>

#include "tests/kernels/blocks/block_trial.h"

namespace tessera {
namespace {

using reference::Bounded;

TEST_CASE("The losses of heads match the reference", "[blocks]") {
  RunTrials(Scaled(12, 5), [](Trial& trial) {
    const int64_t samples = trial.OneOf({0, 1, 9, Scaled(300, 40)});
    const int64_t count = trial.OneOf({1, 2, 3, 11});
    std::vector<HeadTerm> heads(count);
    for (HeadTerm& head : heads) {
      head = {trial.OneIn(2) ? HeadTerm::Loss::kLogistic : HeadTerm::Loss::kSquaredError,
              1 + trial.Real()};
    }
    const DeviceArray<HeadTerm> device_heads(heads);
    Operand outputs = Operand::RandomMatrix(trial, samples, count);
    outputs.Fill([&](int64_t, int64_t) { return trial.Real() * (trial.OneIn(8) ? 200.0F : 4.0F); });
    Operand labels = Operand::RandomMatrix(trial, samples, count);
    labels.Fill([&](int64_t, int64_t) { return trial.OneIn(2) ? 1.0F : std::abs(trial.Coarse()); });
    Operand weights = Operand::RandomVector(trial, samples);
    Operand gradients = Operand::RandomMatrix(trial, samples, count);
    Operand losses = Operand::RandomVector(trial, samples);
    RunOperation(trial, HeadLosses{outputs.matrix(), labels.matrix(), device_heads.data(),
                                   weights.data(), gradients.matrix(), losses.data()});

    for (int64_t sample = 0; sample < samples; ++sample) {
      const Bounded weight = weights.expected()(0, sample);
      const Bounded total = SumOver(count, [&](int64_t head) {
        const Bounded output = outputs.expected()(sample, head);
        const Bounded label = labels.expected()(sample, head);
        const Bounded share = Exact(heads[head].weight);
        Bounded& gradient = gradients.expected()(sample, head);
        if (heads[head].loss == HeadTerm::Loss::kSquaredError) {
          gradient = weight * share * Exact(2) * (output - label);
          return share * (output - label) * (output - label);
        }
        const Bounded small = Exponential(Exact(-std::abs(output.value)));
        const Bounded chance = (output.value < 0 ? small : Exact(1)) / (Exact(1) + small);
        gradient = weight * share * (chance - label);
        return share *
               (Exact(std::max(output.value, 0.0)) - output * label + Logarithm(Exact(1) + small));
      });
      losses.expected()(0, sample) = weight * total;
    }
    gradients.Check(trial, "gradients");
    losses.Check(trial, "losses");
  });
}

// Few, and equal in their lower half.
std::vector<int64_t> RandomKeys(Trial& trial, int64_t count) {
  std::vector<int64_t> keys(count);
  std::ranges::generate(keys, [&] { return trial.Integer(0, count / 2) << 32; });
  return keys;
}

Operand WeightsWithZeros(Trial& trial, int64_t count) {
  Operand weights = Operand::RandomVector(trial, count);
  weights.Fill([&](int64_t, int64_t) { return trial.OneIn(4) ? 0 : 1 + trial.Real() / 2; });
  return weights;
}

TEST_CASE("The first weighted item of each key is the distinct one", "[blocks]") {
  RunTrials(Scaled(10, 4), [](Trial& trial) {
    const int64_t count = trial.OneOf({0, 1, 5, 40, Scaled(500, 70)});
    const std::vector<int64_t> keys = RandomKeys(trial, count);
    const DeviceArray<int64_t> device_keys(keys);
    Operand weights = WeightsWithZeros(trial, count);
    Operand present = Operand::RandomVector(trial, count);
    RunOperation(trial, DistinctItems{device_keys.data(), weights.data(), count, present.data()});
    std::set<int64_t> seen;
    for (int64_t item = 0; item < count; ++item) {
      const bool is_new = weights.expected()(0, item).value != 0 && seen.insert(keys[item]).second;
      present.expected()(0, item) = Exact(is_new ? 1 : 0);
    }
    present.Check(trial, "present");
  });
}

// The own item, and then its rivals.
std::vector<int64_t> CandidatesOf(int64_t own, const reference::Array& present,
                                  const std::vector<int64_t>& keys) {
  std::vector<int64_t> candidates = {own};
  for (int64_t item = 0; item < std::ssize(keys); ++item) {
    if (present(0, item).value != 0 && keys[item] != keys[own]) candidates.push_back(item);
  }
  return candidates;
}

void CheckInBatchSoftmax(Trial& trial, int64_t samples, int64_t items) {
  CAPTURE(samples, items);
  const bool is_weighted = !trial.OneIn(4);
  const int64_t first_own = trial.Integer(0, items - samples);
  // The largest makes most terms underflow.
  const auto scale = static_cast<float>(trial.OneOf({1, 10, 300}));
  const std::vector<int64_t> keys = RandomKeys(trial, items);
  const DeviceArray<int64_t> device_keys(keys);
  Operand present = WeightsWithZeros(trial, items);
  Operand weights = WeightsWithZeros(trial, samples);
  Operand scores = Operand::RandomMatrix(trial, samples, items);
  scores.Fill([&](int64_t sample, int64_t item) {
    const bool is_absent = present.expected()(0, item).value == 0;
    if (is_absent && item != first_own + sample) return kPoison;
    return trial.OneIn(2) ? trial.Coarse() : trial.Real();
  });
  Operand losses = Operand::RandomVector(trial, samples);
  Operand ranks = Operand::RandomMatrix(trial, samples, 2);
  InBatchSoftmax operation = {scores.matrix(), scale, first_own, present.data(),
                              device_keys.data()};
  if (is_weighted) operation.weights = weights.data();
  InBatchSoftmax ranking = operation;
  ranking.ranks = ranks.matrix();
  RunOperation(trial, ranking);
  scores.Check(trial, "scores");
  operation.losses = losses.data();
  operation.gradients = scores.matrix();
  RunOperation(trial, operation);

  for (int64_t sample = 0; sample < samples; ++sample) {
    const std::vector<int64_t> candidates =
        CandidatesOf(first_own + sample, present.expected(), keys);
    std::vector<double> values(candidates.size());
    std::ranges::transform(candidates, values.begin(),
                           [&](int64_t item) { return scores.expected()(sample, item).value; });
    const auto is_higher = [&](double value) { return value > values[0]; };
    ranks.expected()(sample, 0) = Exact(std::ranges::count_if(values, is_higher));
    ranks.expected()(sample, 1) = Exact(std::ranges::count(values, values[0]) - 1);

    const std::vector<Bounded> terms = SoftmaxTerms(values, scale);
    const Bounded total = SumOver(std::ssize(terms), [&](int64_t index) { return terms[index]; });
    const Bounded weight = is_weighted ? weights.expected()(0, sample) : Exact(1);
    const Bounded lead = Exact(scale) * (Exact(std::ranges::max(values)) - Exact(values[0]));
    losses.expected()(0, sample) = weight * (Logarithm(total) + lead);
    for (int64_t item = 0; item < items; ++item) {
      scores.expected()(sample, item) = Exact(0);
    }
    for (size_t index = 0; index < candidates.size(); ++index) {
      scores.expected()(sample, candidates[index]) =
          weight * Exact(scale) * (terms[index] / total - Exact(index == 0 ? 1 : 0));
    }
  }
  ranks.Check(trial, "ranks");
  losses.Check(trial, "losses");
  scores.Check(trial, "gradients");
}

TEST_CASE("In-batch softmaxes match the reference", "[blocks]") {
  RunTrials(Scaled(40, 10), [](Trial& trial) {
    const int64_t items = RandomWidth(trial);
    CheckInBatchSoftmax(trial, trial.Integer(0, std::min<int64_t>(items, 12)), items);
  });
  RunTrials(1, [](Trial& trial) { CheckInBatchSoftmax(trial, Scaled(60, 3), 401); });
}

TEST_CASE("A score that is not a number ranks last", "[blocks]") {
  RunTrials(1, [](Trial& trial) {
    const Operand scores = Operand::Vector({kPoison, 1, 2, 3});
    const Operand present = Operand::Vector({1, 1, 1, 0});
    const DeviceArray<int64_t> keys(std::vector<int64_t>{0, 1, 2, 3});
    const Operand ranks = Operand::Vector({7, 7});
    RunOperation(trial, InBatchSoftmax{.scores = scores.matrix(),
                                       .present = present.data(),
                                       .keys = keys.data(),
                                       .ranks = ranks.matrix()});
    REQUIRE(trial.Read(ranks.data(), 2) == std::vector<float>{2, 0});
  });
}

}  // namespace
}  // namespace tessera
