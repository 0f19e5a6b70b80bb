// ApplyProcessors and ProcessorsBackward.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

#include "tests/kernels/device_batch.h"
#include "tests/kernels/tables.h"

namespace tessera {
namespace {

using reference::Bounded;
using reference::TrainedWeights;

TrainedWeights PositionWeights(Trial& trial, int64_t size) {
  std::vector<float> parameters(size);
  std::ranges::generate(parameters, [&] { return trial.Real(); });
  return {ProcessorKind::kPositionWeights, parameters};
}

TrainedWeights TimeDecay(float log_rate) {
  return {ProcessorKind::kTimeDecay, {log_rate}};
}

void Attach(reference::Bags& bags, int32_t processor, const std::function<float()>& input) {
  bags.processor = processor;
  bags.weights.assign(bags.ids.size(), std::numeric_limits<float>::quiet_NaN());
  bags.processor_inputs.resize(bags.ids.size());
  std::ranges::generate(bags.processor_inputs, input);
}

// Both ends of the range come up often.
float RandomInput(Trial& trial, const TrainedWeights& processor) {
  if (trial.OneIn(8)) return 0;
  if (processor.kind == ProcessorKind::kTimeDecay) {
    return trial.OneIn(8) ? std::numeric_limits<float>::max() : 4 * std::abs(trial.Real());
  }
  const int64_t last = std::ssize(processor.parameters) - 1;
  return static_cast<float>(trial.OneIn(8) ? last : trial.Integer(0, last));
}

void CheckWeights(Trial& trial, const Lookup& lookup, const std::vector<reference::Bags>& segments,
                  const std::vector<TrainedWeights>& processors) {
  for (int32_t index = 0; index < lookup.segments.size; ++index) {
    const reference::Bags& bags = segments[index];
    std::vector<Bounded> expected = Exactly(bags.weights);
    if (bags.processor >= 0) {
      std::ranges::transform(bags.processor_inputs, expected.begin(), [&](float input) {
        return reference::ProcessedWeight(processors[bags.processor], input);
      });
    }
    RequireWithin("weights", trial.Read(lookup.segments.host[index].weights, std::ssize(expected)),
                  expected);
  }
}

// Checks both passes, and returns each processor's gradients.
std::vector<std::vector<float>> CheckProcessors(Trial& trial, Tables& tables,
                                                const std::vector<TrainedWeights>& processors,
                                                const std::function<float()>& pooled_gradient) {
  std::vector<Operand> parameters;
  std::vector<Operand> gradients;
  std::vector<Processor> views;
  for (const TrainedWeights& processor : processors) {
    const auto size = static_cast<int32_t>(processor.parameters.size());
    views.push_back({parameters.emplace_back(Operand::Vector(processor.parameters)).data(),
                     gradients.emplace_back(Operand::RandomVector(trial, size)).data(), size,
                     processor.kind});
  }
  const MirroredArray<Processor> mirrored(views);
  const DeviceBatch batch(tables.Views(), tables.segments());
  std::vector<float> pooled(tables.pooled_size());
  std::ranges::generate(pooled, pooled_gradient);
  const DeviceArray<float> device_pooled(pooled);
  const Kernels& kernels = trial.kernels();
  const auto workspace =
      DirtyMemory(kernels.ProcessorWorkspaceBytes(batch.lookup(), mirrored.view()));
  kernels.ApplyProcessors(batch.lookup(), mirrored.view(), trial.stream());
  kernels.ProcessorsBackward(batch.lookup(), mirrored.view(), device_pooled.data(),
                             workspace.data(), trial.stream());
  CheckWeights(trial, batch.lookup(), tables.segments(), processors);

  const std::vector<TileContents> contents = tables.ReadAll();
  std::vector<std::vector<float>> results;
  for (int32_t index = 0; index < std::ssize(processors); ++index) {
    CAPTURE(index, views[index].kind, views[index].size);
    std::vector<reference::Sum> sums(views[index].size);
    for (const reference::Bags& bags : tables.segments()) {
      if (bags.processor != index) continue;
      const DeviceTile& tile = tables.tile(bags.tile);
      const int64_t width = tile.shape().width;
      const auto table = [&](int64_t row, int64_t column) {
        return contents[bags.tile].weights[tile.SlotOfRow(row) * width + column];
      };
      reference::AddProcessorGradients(processors[index], bags, table, width, pooled, sums);
    }
    std::vector<Bounded> expected(sums.size());
    std::ranges::transform(sums, expected.begin(), &reference::Sum::Total);
    results.push_back(trial.Read(gradients[index].data(), views[index].size));
    RequireWithin("gradients", results.back(), expected);
    parameters[index].Check(trial, "parameters");
  }
  return results;
}

void FillTile(DeviceTile& tile, const std::function<float()>& value) {
  std::vector<float> weights(tile.slots() * tile.shape().width);
  std::ranges::generate(weights, value);
  tile.Write({.weights = weights});
}

TEST_CASE("Random processors match the reference", "[processors]") {
  RunTrials(Scaled(40, 8), [](Trial& trial) {
    std::vector<TileShape> shapes(trial.Integer(1, 6));
    std::ranges::generate(shapes, [&] { return RandomShape(trial); });
    Tables tables(trial, {}, shapes);
    DrawRandomBatch(trial, tables);
    std::vector<TrainedWeights> processors(trial.Integer(1, 4));
    std::ranges::generate(processors, [&] {
      return trial.OneIn(2) ? TimeDecay(2 * trial.Real())
                            : PositionWeights(trial, trial.OneOf({1, 2, 7, 40}));
    });
    for (reference::Bags& bags : tables.segments()) {
      const auto index = static_cast<int32_t>(trial.Integer(-1, std::ssize(processors) - 1));
      if (index >= 0) Attach(bags, index, [&] { return RandomInput(trial, processors[index]); });
    }
    CheckProcessors(trial, tables, processors, [&] { return trial.Real(); });
  });
}

TEST_CASE("Processors read rows of any width, and past empty bags", "[processors]") {
  RunTrials(1, [](Trial& trial) {
    std::vector<TileShape> shapes;
    for (const int32_t width : {1, 4, 7, 8, 17, 128, 264, 1001}) {
      for (const Dtype dtype : kDtypes) {
        shapes.push_back({.rows = 4, .width = width, .dtype = dtype});
      }
    }
    Tables tables(trial, {}, shapes);
    std::vector<TrainedWeights> processors;
    for (int32_t tile = 0; tile < tables.size(); ++tile) {
      tables.AddSegment(
          {.tile = tile, .offsets = {0, 0, 1, 1, 1, 2, 5, 5}, .ids = {3, 0, 1, 2, 1}});
      processors.push_back(tile % 2 == 0 ? PositionWeights(trial, 3) : TimeDecay(trial.Real()));
      Attach(tables.segments().back(), tile, [&] { return RandomInput(trial, processors[tile]); });
    }
    CheckProcessors(trial, tables, processors, [&] { return trial.Real(); });
  });
}

TEST_CASE("Processors may have no tiles, segments or ids, or be none", "[processors]") {
  RunTrials(1, [](Trial& trial) {
    const std::vector<TrainedWeights> processors = {PositionWeights(trial, 3), TimeDecay(0)};
    const auto one = [] { return 1.0F; };
    Tables no_tiles(trial, {}, {});
    CheckProcessors(trial, no_tiles, {}, one);
    CheckProcessors(trial, no_tiles, processors, one);
    Tables tables(trial, {}, {{.rows = 5, .width = 4}});
    tables.AddBags(0, {.bags = 3, .min_length = 1, .max_length = 2, .weighted = true});
    CheckProcessors(trial, tables, {}, one);
    for (const int32_t processor : {0, 1}) {
      tables.AddBags(0, {.bags = 2 * processor});
      Attach(tables.segments().back(), processor, one);
    }
    CheckProcessors(trial, tables, processors, one);
  });
}

TEST_CASE("Position weights count each of their many ids", "[processors]") {
  RunTrials(1, [](Trial& trial) {
    Tables tables(trial, {},
                  {{.rows = 50, .width = 4}, {.rows = 9, .width = 1, .dtype = Dtype::kBf16}});
    const std::vector<TrainedWeights> processors = {PositionWeights(trial, 3),
                                                    PositionWeights(trial, Scaled(65'536, 300)),
                                                    PositionWeights(trial, 1)};
    const auto coarse = [&] { return trial.Coarse(); };
    for (int32_t tile = 0; tile < tables.size(); ++tile) {
      FillTile(tables.tile(tile), coarse);
      for (const int32_t index : {2, 0, 1}) {
        tables.AddBags(tile, {.bags = Scaled(1500, 100), .max_length = 24});
        Attach(tables.segments().back(), index,
               [&] { return RandomInput(trial, processors[index]); });
      }
    }
    CheckProcessors(trial, tables, processors, coarse);
  });
}

TEST_CASE("A parameter's gradient stays accurate over very many ids", "[processors]") {
  RunTrials(1, [](Trial& trial) {
    const int64_t count = Scaled(300'000, 20'000);
    Tables tables(trial, {}, {{.rows = 1, .width = 1}});
    FillTile(tables.tile(0), [] { return 1.0F; });
    for (const int32_t processor : {0, 1}) {
      tables.AddSegment({.offsets = {0, count}, .ids = std::vector<int64_t>(count, 0)});
      Attach(tables.segments().back(), processor, [] { return 1.0F; });
    }
    const float gradient = 0.1F;
    const auto results = CheckProcessors(trial, tables, {PositionWeights(trial, 2), TimeDecay(0)},
                                         [&] { return gradient; });

    // A few roundings of a term and of the sum, however many terms there are.
    const double sum = static_cast<double>(count) * gradient;
    const double bound = 32 * reference::kUnitRoundoff * sum;
    REQUIRE(std::abs(results[0][1] - sum) <= bound);
    REQUIRE(std::abs(results[1][0] + sum * std::exp(-1.0)) <= bound * std::exp(-1.0));
  });
}

}  // namespace
}  // namespace tessera
