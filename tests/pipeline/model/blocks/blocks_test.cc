// What holds for every block. tests/e2e/test_blocks.py compares their numbers with PyTorch's.

#include "pipeline/model/blocks/blocks.h"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "tests/pipeline/ranks.h"
#include "tests/pipeline/train/lazy_device.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Values = std::vector<float>;

constexpr BlockShape kVector = {6};
constexpr BlockShape kSequence = {6, 5};
constexpr std::array<int64_t, 2> kWidths = {7, 3};
constexpr std::array<int32_t, 7> kLengths = {0, 5, 2, 1, 4, 0, 3};
constexpr int64_t kSamples = kLengths.size();

std::vector<BlockPtr> EveryBlock() {
  const std::array<BlockShape, 4> gate_inputs = {BlockShape{4}, kVector, kVector, kVector};
  return {NewLayerNorm(kVector, 1e-5),
          NewLayerNorm(kSequence, 1e-3),
          NewDropout(kVector, 0.5, "a"),
          NewDropout(kSequence, 0.25, "b"),
          NewFactorizationMachine(3, 4, /*elementwise=*/false),
          NewFactorizationMachine(3, 4, /*elementwise=*/true),
          NewSequencePool(kSequence, PositionPooling::kSum),
          NewSequencePool(kSequence, PositionPooling::kMean),
          NewSequencePool(kSequence, PositionPooling::kLast),
          NewTargetAttention(kVector, kSequence, {}, /*softmax=*/true),
          NewTargetAttention(kVector, kSequence, {}, /*softmax=*/false),
          NewTargetAttention(kVector, kSequence, kWidths, /*softmax=*/true),
          NewTargetAttention(kVector, kSequence, kWidths, /*softmax=*/false),
          NewSelfAttention(kSequence, {}),
          NewSelfAttention(kSequence,
                           {.heads = 3, .causal = true, .positions = true, .residual = true}),
          NewGate(gate_inputs),
          NewMixtureOfExperts(kVector, 3, kWidths)};
}

bool IsPadding(const BlockShape& shape, int64_t sample, int64_t column) {
  return shape.is_sequence() && column / shape.width >= kLengths[sample];
}

// Some samples of a batch that is a function of the seed.
Values SamplesOf(const BlockShape& shape, uint64_t seed, int64_t first, int64_t end,
                 float padding) {
  std::mt19937_64 random(seed);
  Values values;
  for (int64_t sample = 0; sample < end; ++sample) {
    for (int64_t column = 0; column < shape.columns(); ++column) {
      const float value = std::uniform_real_distribution<float>(-1, 1)(random);
      if (sample >= first) values.push_back(IsPadding(shape, sample, column) ? padding : value);
    }
  }
  return values;
}

struct PassOptions {
  int64_t first = 0;
  int64_t end = kSamples;
  int64_t step = 3;
  bool is_training = true;
  float padding = 0;
  Communicator* group = nullptr;  // With it, each layer is a sharded unit.
};

struct PassValues {
  Values output;  // With zeros for its padding.
  std::vector<Values> input_gradients;
  std::map<std::string, Values> gradients;  // The parts that this rank holds.

  bool operator==(const PassValues&) const = default;
};

// On a device whose memory starts as rubbish.
PassValues RunBlock(const BlockModule& module, const PassOptions& options = {}) {
  LazyDevice device{LazyDevice::Options()};
  const int ranks = options.group == nullptr ? 1 : options.group->size();
  Parameters parameters(device, ParameterLayout(module, {ranks, 1}), {.group = options.group});
  const auto block = module.Bind({device, parameters, kSamples}, /*with_input_gradients=*/true);
  parameters.Initialize(/*seed=*/5, *device.NewStream(StreamRole::kCompute));

  const int64_t rows = options.end - options.first;
  const auto matrix_of = [&](Values& values, const BlockShape& shape) {
    return Matrix{values.data(), rows, shape.columns(), shape.columns()};
  };
  PassValues result;
  std::vector<Values> memory;
  std::vector<BlockInput> inputs;
  std::vector<Matrix> input_gradients;
  for (const BlockShape& shape : module.inputs()) {
    memory.push_back(SamplesOf(shape, memory.size(), options.first, options.end, options.padding));
    inputs.push_back({matrix_of(memory.back(), shape), kLengths.data() + options.first});
    result.input_gradients.emplace_back(rows * shape.columns(), 77.0F);
    input_gradients.push_back(matrix_of(result.input_gradients.back(), shape));
  }
  parameters.BeginForward();
  const Matrix output =
      block->Forward(inputs, {options.is_training, &options.step, &options.first}, nullptr);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < output.columns; ++column) {
      const bool is_padding = IsPadding(module.output(), options.first + row, column);
      result.output.push_back(is_padding ? 0 : output.data[row * output.stride + column]);
    }
  }
  if (!options.is_training) return result;

  Values gradient = SamplesOf(module.output(), /*seed=*/99, options.first, options.end, 0);
  parameters.BeginBackward(nullptr);
  block->Backward(matrix_of(gradient, module.output()), input_gradients, nullptr);
  parameters.EndBackward(nullptr);
  for (const Parameter& parameter : parameters.list()) {
    const ParameterSlice slice = parameters.SliceOf(parameter);
    const float* held = parameters.GradientsOf(parameter);
    result.gradients[parameter.name].assign(held, held + (slice.end - slice.begin));
  }
  return result;
}

void Append(const Values& part, Values& whole) {
  whole.insert(whole.end(), part.begin(), part.end());
}

// Matrix products add in an order that depends on their shapes. No sum has over 35 terms.
void RequireClose(const Values& found, const Values& expected) {
  REQUIRE(found.size() == expected.size());
  float largest = 0;
  for (const float value : expected) {
    largest = std::max(largest, std::abs(value));
  }
  REQUIRE(largest > 0);
  for (size_t index = 0; index < found.size(); ++index) {
    REQUIRE(std::abs(found[index] - expected[index]) <=
            35 * std::numeric_limits<float>::epsilon() * largest);
  }
}

TEST_CASE("padding changes nothing and gets no gradient") {
  for (const BlockPtr& block : EveryBlock()) {
    CAPTURE(block->type());
    const PassValues result = RunBlock(*block, {.padding = 1000});
    REQUIRE(result == RunBlock(*block));
    for (size_t input = 0; input < block->inputs().size(); ++input) {
      const BlockShape& shape = block->inputs()[input];
      const Values& gradient = result.input_gradients[input];
      for (int64_t index = 0; index < std::ssize(gradient); ++index) {
        if (!IsPadding(shape, index / shape.columns(), index % shape.columns())) continue;
        REQUIRE(gradient[index] == 0);
      }
    }
  }
}

TEST_CASE("an empty sequence gives zeros") {
  for (const BlockPtr& block : EveryBlock()) {
    if (!block->inputs().back().is_sequence()) continue;
    CAPTURE(block->type());
    const PassValues result = RunBlock(*block, {.end = 1, .padding = 1000});
    REQUIRE(result.output == Values(block->output().columns()));
    for (const Values& gradient : result.input_gradients) {
      REQUIRE(gradient == Values(gradient.size()));
    }
  }
}

TEST_CASE("ranks with sharded parameters, one without samples, compute what one process does") {
  constexpr std::array<int64_t, 4> kCuts = {0, 3, 3, kSamples};
  const std::vector<BlockPtr> blocks = EveryBlock();
  std::vector<std::array<PassValues, 3>> parts(blocks.size());
  RunRanks(3, [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const auto group = rendezvous.NewGroup();
    const int rank = options.rank;
    for (size_t index = 0; index < blocks.size(); ++index) {
      parts[index][rank] = RunBlock(
          *blocks[index], {.first = kCuts[rank], .end = kCuts[rank + 1], .group = group.get()});
    }
    rendezvous.Leave();
  });
  for (size_t index = 0; index < blocks.size(); ++index) {
    CAPTURE(index, blocks[index]->type());
    const PassValues whole = RunBlock(*blocks[index]);
    PassValues joined = {.input_gradients = std::vector<Values>(whole.input_gradients.size())};
    for (const PassValues& part : parts[index]) {
      Append(part.output, joined.output);
      for (size_t input = 0; input < part.input_gradients.size(); ++input) {
        Append(part.input_gradients[input], joined.input_gradients[input]);
      }
      for (const auto& [name, values] : part.gradients) {
        Append(values, joined.gradients[name]);
      }
    }
    RequireClose(joined.output, whole.output);
    for (size_t input = 0; input < whole.input_gradients.size(); ++input) {
      RequireClose(joined.input_gradients[input], whole.input_gradients[input]);
    }
    for (const auto& [name, values] : whole.gradients) {
      CAPTURE(name);
      RequireClose(joined.gradients[name], values);
    }
  }
}

TEST_CASE("without samples every gradient is zero") {
  for (const BlockPtr& block : EveryBlock()) {
    for (const auto& [name, values] : RunBlock(*block, {.end = 0}).gradients) {
      CAPTURE(block->type(), name);
      REQUIRE(values == Values(values.size()));
    }
  }
}

TEST_CASE("dropout differs by step and by block, and is off when scoring") {
  const BlockPtr dropout = NewDropout(kVector, 0.5, "a");
  const Values dropped = RunBlock(*dropout).output;
  CHECK(dropped != RunBlock(*dropout, {.step = 4}).output);
  CHECK(dropped != RunBlock(*NewDropout(kVector, 0.5, "b")).output);
  CHECK(RunBlock(*dropout, {.is_training = false}).output == SamplesOf(kVector, 0, 0, kSamples, 0));
}

TEST_CASE("a block is rebuilt from its settings and its children") {
  ModuleRegistry registry;
  RegisterBlockModules(registry);
  for (const BlockPtr& block : EveryBlock()) {
    CAPTURE(block->type());
    const ModuleConfig config = registry.ConfigOf(*block);
    const ModulePtr rebuilt =
        registry.Find(block->type()).rebuild(config, ModuleChildren(block->children()));
    CHECK(registry.ConfigOf(*rebuilt) == config);
    CHECK(RunBlock(dynamic_cast<const BlockModule&>(*rebuilt)) == RunBlock(*block));
  }
}

TEST_CASE("a block's cost is the memory that it takes") {
  constexpr int64_t kRows = 256;
  constexpr BlockShape kWide = {32};
  constexpr BlockShape kLong = {32, 16};
  constexpr std::array<int64_t, 2> kHidden = {48, 16};
  const std::array<BlockShape, 4> gate_inputs = {kWide, kWide, kWide, kWide};
  for (const BlockPtr& block :
       {NewLayerNorm(kLong, 1e-5), NewDropout(kLong, 0.5, "a"),
        NewFactorizationMachine(3, 32, true), NewSequencePool(kLong, PositionPooling::kSum),
        NewTargetAttention(kWide, kLong, {}, true), NewTargetAttention(kWide, kLong, kHidden, true),
        NewSelfAttention(kLong, {.heads = 4, .positions = true}), NewGate(gate_inputs),
        NewMixtureOfExperts(kWide, 3, kHidden)}) {
    LazyDevice device{LazyDevice::Options()};
    Parameters parameters(device, ParameterLayout(*block));
    const int64_t before = device.allocated_bytes();
    block->Bind({device, parameters, kRows}, /*with_input_gradients=*/true);
    const double floats = static_cast<double>(device.allocated_bytes() - before) / kRows / 4;
    CAPTURE(block->type(), floats, block->cost().activations);
    // Costs leave out the gaps between rows, and workspaces.
    CHECK(block->cost().activations <= floats);
    CHECK(block->cost().activations >= 0.9 * floats);
  }
}

TEST_CASE("what does not fit is refused with its cause") {
  const auto gate_over = [](const std::vector<BlockShape>& inputs) { return NewGate(inputs); };
  CHECK_THROWS_WITH(NewLayerNorm(kVector, 0), ContainsSubstring("its epsilon is 0"));
  CHECK_THROWS_WITH(NewLayerNorm({1}, 1e-5), ContainsSubstring("normalizing one number"));
  CHECK_THROWS_WITH(NewDropout(kVector, 1, "a"), ContainsSubstring("its rate is 1"));
  CHECK_THROWS_WITH(NewDropout(kVector, std::nan(""), "a"), ContainsSubstring("its rate is nan"));
  CHECK_THROWS_WITH(NewFactorizationMachine(1, 4, false), ContainsSubstring("two or more"));
  CHECK_THROWS_WITH(NewSequencePool(kVector, PositionPooling::kSum),
                    ContainsSubstring("must be a sequence, but is a vector of 6"));
  CHECK_THROWS_WITH(NewTargetAttention(kSequence, kSequence, {}, true),
                    ContainsSubstring("its target must be a vector"));
  CHECK_THROWS_WITH(NewTargetAttention({4}, kSequence, {}, true),
                    ContainsSubstring("a vector of 4, but its sequence is a sequence of 5 x 6"));
  CHECK_THROWS_WITH(NewSelfAttention(kSequence, {.heads = 4}), ContainsSubstring("divides 6"));
  CHECK_THROWS_WITH(NewSelfAttention({8, 20000}, {}), ContainsSubstring("too large"));
  CHECK_THROWS_WITH(gate_over({kVector, kVector}), ContainsSubstring("two or more experts"));
  CHECK_THROWS_WITH(gate_over({kVector, kVector, {4}}), ContainsSubstring("one width"));
  CHECK_THROWS_WITH(gate_over({kVector, kSequence, kSequence}), ContainsSubstring("be a vector"));
  CHECK_THROWS_WITH(NewMixtureOfExperts(kVector, 1, kWidths), ContainsSubstring("from 2 to"));
  CHECK_THROWS_WITH(NewMixtureOfExperts(kVector, 2, {}), ContainsSubstring("`widths`"));
}

}  // namespace
}  // namespace tessera
