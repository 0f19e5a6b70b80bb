#include <array>
#include <catch2/catch_test_macros.hpp>

#include "tests/kernels/blocks/block_trial.h"

namespace tessera {
namespace {

using reference::Bounded;

// The lengths of some samples' sequences, of which many are empty or full.
class Lengths {
 public:
  Lengths(Trial& trial, int64_t samples, int64_t positions) : positions_(positions) {
    const bool is_padded = !trial.OneIn(4);
    for (int64_t sample = 0; sample < samples; ++sample) {
      const int64_t length = is_padded ? trial.Integer(-1, positions + 1) : positions;
      host_.push_back(static_cast<int32_t>(std::clamp<int64_t>(length, 0, positions)));
    }
    if (is_padded) device_ = DeviceArray<int32_t>(host_);
  }

  int64_t samples() const { return std::ssize(host_); }
  int64_t positions() const { return positions_; }
  int64_t operator[](int64_t sample) const { return host_[sample]; }
  SequenceExtent extent() const { return {positions_, device_.data()}; }

 private:
  int64_t positions_;
  std::vector<int32_t> host_;
  DeviceArray<int32_t> device_;
};

// Random vectors, with NaNs in the padding and perhaps gaps between positions and samples.
class Vectors {
 public:
  Vectors(Trial& trial, const Lengths& lengths, int64_t width)
      : lengths_(lengths),
        width_(width),
        stride_(width + trial.Integer(0, 1)),
        operand_(Operand::RandomMatrix(trial, lengths.samples(), lengths.positions() * stride_)) {
    operand_.Fill([&](int64_t sample, int64_t column) {
      return column / stride_ < lengths[sample] ? trial.Real() : kPoison;
    });
  }

  PaddedVectors view() const { return {operand_.data(), operand_.matrix().stride, stride_}; }

  Bounded& operator()(int64_t sample, int64_t position, int64_t column) {
    return operand_.expected()(sample, position * stride_ + column);
  }

  // Requires `value(sample, position, column)` outside the padding, and zeros in it.
  template <typename Value>
  void Check(Trial& trial, std::string_view what, const Value& value) {
    for (int64_t sample = 0; sample < lengths_.samples(); ++sample) {
      for (int64_t position = 0; position < lengths_.positions(); ++position) {
        for (int64_t column = 0; column < width_; ++column) {
          (*this)(sample, position, column) =
              position < lengths_[sample] ? value(sample, position, column) : Exact(0);
        }
      }
    }
    operand_.Check(trial, what);
  }

 private:
  const Lengths& lengths_;
  int64_t width_;
  int64_t stride_;
  Operand operand_;
};

template <typename Value>
void CheckMatrix(Trial& trial, std::string_view what, Operand& operand, const Value& value) {
  for (int64_t row = 0; row < operand.expected().rows; ++row) {
    for (int64_t column = 0; column < operand.expected().columns; ++column) {
      operand.expected()(row, column) = value(row, column);
    }
  }
  operand.Check(trial, what);
}

using SequenceCheck = void (*)(Trial& trial, const Lengths& lengths, const SequenceBatch& batch);

// Small shapes, and one that the CPU shares among threads.
void CheckShapes(SequenceCheck check) {
  const auto run = [=](Trial& trial, int64_t samples, int64_t positions, int64_t width) {
    CAPTURE(samples, positions, width);
    const Lengths lengths(trial, samples, positions);
    check(trial, lengths, {samples, lengths.extent(), width});
  };
  RunTrials(Scaled(24, 8), [=](Trial& trial) {
    const int64_t samples = trial.Integer(0, 5);
    const int64_t positions = trial.Integer(1, 6);
    run(trial, samples, positions, RandomWidth(trial));
  });
  RunTrials(1, [=](Trial& trial) { run(trial, Scaled(110, 3), 30, 40); });
}

void CheckCopy(Trial& trial, const Lengths& lengths, const SequenceBatch& batch) {
  Vectors source(trial, lengths, batch.width);
  Vectors target(trial, lengths, batch.width);
  Operand offsets = Operand::RandomVector(trial, lengths.positions() * batch.width);
  const bool with_offsets = trial.OneIn(2);
  const bool accumulate = trial.OneIn(2);
  RunOperation(trial, CopySequences{batch, source.view(), with_offsets ? offsets.data() : nullptr,
                                    target.view(), accumulate});
  target.Check(trial, "target", [&](int64_t sample, int64_t position, int64_t column) {
    Bounded value = source(sample, position, column);
    if (with_offsets) value = value + offsets.expected()(0, position * batch.width + column);
    return accumulate ? value + target(sample, position, column) : value;
  });
}

TEST_CASE("Copies of sequences match the reference", "[blocks]") {
  CheckShapes(CheckCopy);
}

void CheckPooling(Trial& trial, const Lengths& lengths, const SequenceBatch& batch) {
  Vectors input(trial, lengths, batch.width);
  for (const PositionPooling pooling :
       {PositionPooling::kSum, PositionPooling::kMean, PositionPooling::kLast}) {
    CAPTURE(pooling);
    const auto share = [&](int64_t sample, int64_t position) {
      if (pooling == PositionPooling::kMean) return Exact(1) / Exact(lengths[sample]);
      return Exact(pooling == PositionPooling::kSum || position + 1 == lengths[sample] ? 1 : 0);
    };
    Operand output = Operand::RandomMatrix(trial, batch.samples, batch.width);
    RunOperation(trial, PoolPositions{batch, pooling, input.view(), output.matrix()});
    CheckMatrix(trial, "output", output, [&](int64_t sample, int64_t column) {
      return SumOver(lengths[sample], [&](int64_t position) {
        return share(sample, position) * input(sample, position, column);
      });
    });
    Vectors gradient(trial, lengths, batch.width);
    RunOperation(trial, PoolPositionsBackward{batch, pooling, output.matrix(), gradient.view()});
    gradient.Check(trial, "gradient", [&](int64_t sample, int64_t position, int64_t column) {
      return share(sample, position) * output.expected()(sample, column);
    });
  }
}

TEST_CASE("Pooling over positions matches the reference", "[blocks]") {
  CheckShapes(CheckPooling);
}

void CheckMatching(Trial& trial, const Lengths& lengths, const SequenceBatch& batch) {
  const int64_t width = batch.width;
  Operand target = Operand::RandomMatrix(trial, batch.samples, width);
  Vectors sequence(trial, lengths, width);
  Vectors output(trial, lengths, 4 * width);
  RunOperation(trial, MatchTarget{batch, target.matrix(), sequence.view(), output.view()});
  output.Check(trial, "output", [&](int64_t sample, int64_t position, int64_t column) {
    const Bounded wanted = target.expected()(sample, column % width);
    const Bounded seen = sequence(sample, position, column % width);
    return std::array{wanted, seen, wanted - seen, wanted * seen}[column / width];
  });

  Vectors gradient(trial, lengths, 4 * width);
  Operand of_target = Operand::RandomMatrix(trial, batch.samples, width);
  Vectors of_sequence(trial, lengths, width);
  RunOperation(trial, MatchTargetBackward{batch, target.matrix(), sequence.view(), gradient.view(),
                                          of_target.matrix(), of_sequence.view()});
  CheckMatrix(trial, "target's gradient", of_target, [&](int64_t sample, int64_t column) {
    return SumOver(lengths[sample], [&](int64_t at) {
      return gradient(sample, at, column) + gradient(sample, at, 2 * width + column) +
             gradient(sample, at, 3 * width + column) * sequence(sample, at, column);
    });
  });
  of_sequence.Check(trial, "sequence's gradient", [&](int64_t sample, int64_t at, int64_t column) {
    return of_sequence(sample, at, column) +
           (gradient(sample, at, width + column) - gradient(sample, at, 2 * width + column) +
            gradient(sample, at, 3 * width + column) * target.expected()(sample, column));
  });
}

TEST_CASE("Matching a target with a sequence matches the reference", "[blocks]") {
  CheckShapes(CheckMatching);
}

// The four operations over one choice of pairs.
class AttentionTrial {
 public:
  AttentionTrial(Trial& trial, int64_t samples, int64_t queries, int64_t keys, int64_t width)
      : trial_(trial), queries_(trial, samples, queries), keys_(trial, samples, keys) {
    pairs_ = {samples, trial.Integer(1, 3), queries_.extent(), keys_.extent(),
              width,   trial.OneIn(2)};
  }

  void Run() {
    CAPTURE(pairs_.samples, pairs_.heads, queries_.positions(), keys_.positions(), pairs_.width,
            pairs_.causal);
    CheckScores();
    CheckSoftmax();
    CheckMix(/*into_keys=*/false);
    CheckMix(/*into_keys=*/true);
  }

 private:
  int64_t SampleOf(int64_t row) const { return row / queries_.positions() / pairs_.heads; }

  bool IsPair(int64_t row, int64_t key) const {
    const int64_t query = row % queries_.positions();
    if (pairs_.causal && key > query) return false;
    return query < queries_[SampleOf(row)] && key < keys_[SampleOf(row)];
  }

  Operand RandomScores(float bound = 1) {
    const int64_t rows = pairs_.samples * pairs_.heads * queries_.positions();
    Operand scores = Operand::RandomMatrix(trial_, rows, keys_.positions());
    scores.Fill([&](int64_t row, int64_t key) {
      return IsPair(row, key) ? bound * trial_.Real() : kPoison;
    });
    return scores;
  }

  void CheckScores() {
    Vectors queries(trial_, queries_, pairs_.heads * pairs_.width);
    Vectors keys(trial_, keys_, pairs_.heads * pairs_.width);
    Operand scores = RandomScores();
    const float scale = trial_.Real();
    RunOperation(trial_, ScorePairs{pairs_, queries.view(), keys.view(), scale, scores.matrix()});
    CheckMatrix(trial_, "scores", scores, [&](int64_t row, int64_t key) {
      if (!IsPair(row, key)) return Exact(0);
      const int64_t first = row / queries_.positions() % pairs_.heads * pairs_.width;
      return Exact(scale) * SumOver(pairs_.width, [&](int64_t column) {
               return queries(SampleOf(row), row % queries_.positions(), first + column) *
                      keys(SampleOf(row), key, first + column);
             });
    });
  }

  void CheckSoftmax() {
    Operand weights = RandomScores(static_cast<float>(trial_.OneOf({1, 10, 1000})));
    Operand gradients = RandomScores();
    RunOperation(trial_, SoftmaxPairs{pairs_, weights.matrix(), weights.matrix()});
    RunOperation(trial_, SoftmaxPairsBackward{pairs_, weights.matrix(), gradients.matrix()});
    for (int64_t row = 0; row < weights.expected().rows; ++row) {
      std::vector<double> scores;
      for (int64_t key = 0; key < keys_.positions(); ++key) {
        if (IsPair(row, key)) scores.push_back(weights.expected()(row, key).value);
      }
      const int64_t count = std::ssize(scores);
      const std::vector<Bounded> terms = SoftmaxTerms(scores, 1);
      const Bounded total = SumOver(count, [&](int64_t key) { return terms[key]; });
      const Bounded mean = SumOver(
          count, [&](int64_t key) { return terms[key] / total * gradients.expected()(row, key); });
      for (int64_t key = 0; key < keys_.positions(); ++key) {
        Bounded& weight = weights.expected()(row, key);
        Bounded& gradient = gradients.expected()(row, key);
        weight = key < count ? terms[key] / total : Exact(0);
        gradient = key < count ? weight * (gradient - mean) : Exact(0);
      }
    }
    weights.Check(trial_, "weights");
    gradients.Check(trial_, "scores' gradients");
  }

  void CheckMix(bool into_keys) {
    CAPTURE(into_keys);
    const Lengths& sources = into_keys ? queries_ : keys_;
    Vectors values(trial_, sources, pairs_.heads * pairs_.width);
    Vectors output(trial_, into_keys ? keys_ : queries_, pairs_.heads * pairs_.width);
    Operand weights = RandomScores();
    const float scale = trial_.Real();
    const bool accumulate = trial_.OneIn(2);
    RunOperation(trial_, MixPairs{pairs_, into_keys, weights.matrix(), values.view(), scale,
                                  output.view(), accumulate});
    output.Check(trial_, "mix", [&](int64_t sample, int64_t position, int64_t column) {
      const int64_t first = (sample * pairs_.heads + column / pairs_.width) * queries_.positions();
      const Bounded sum = SumOver(sources.positions(), [&](int64_t source) {
        const int64_t row = first + (into_keys ? source : position);
        const int64_t key = into_keys ? position : source;
        if (!IsPair(row, key)) return Exact(0);
        return weights.expected()(row, key) * values(sample, source, column);
      });
      return Exact(scale) * sum + (accumulate ? output(sample, position, column) : Exact(0));
    });
  }

  Trial& trial_;
  Lengths queries_;
  Lengths keys_;
  AttentionPairs pairs_;
};

TEST_CASE("Attention matches the reference", "[blocks]") {
  RunTrials(Scaled(40, 12), [](Trial& trial) {
    const int64_t samples = trial.Integer(0, 3);
    const int64_t queries = trial.OneOf({1, 1, 3, 9});
    const int64_t keys = trial.OneOf({1, 2, 3, 9, 35});
    AttentionTrial(trial, samples, queries, keys, RandomWidth(trial)).Run();
  });
  RunTrials(1, [](Trial& trial) { AttentionTrial(trial, Scaled(12, 1), 40, 40, 8).Run(); });
}

}  // namespace
}  // namespace tessera
