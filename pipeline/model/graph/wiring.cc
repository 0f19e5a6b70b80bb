#include "pipeline/model/graph/wiring.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <utility>

namespace tessera {
namespace {

using Kind = ValueSource::Kind;

constexpr std::array<const char*, 3> kKindNames = {"dense", "sparse", "block"};  // By Kind.
// Labels may double with each block. Beyond this, an output has one label for all its columns.
constexpr size_t kMaxLabelBytes = size_t{1} << 21;

ValueSource LoadSource(const ModuleConfig& config) {
  for (size_t kind = 0; kind < kKindNames.size(); ++kind) {
    if (!config.Has(kKindNames[kind])) continue;
    const int64_t index = config.Count(kKindNames[kind], 0, std::numeric_limits<int>::max());
    return {static_cast<Kind>(kind), static_cast<int>(index)};
  }
  throw ModuleError("one of its inputs is neither a feature nor a block");
}

// The block's name keeps them apart from those of its inputs, which a later block may read too.
ColumnLabels OutputLabels(const WiredBlock& block, ColumnLabels labels) {
  const std::string own = fmt::format("block {:?}", block.name);
  size_t bytes = 0;
  for (ColumnLabel& run : labels) {
    run.label = fmt::format("{}: {}", own, run.label);
    bytes += run.label.size();
  }
  if (labels.empty() || bytes > kMaxLabelBytes) return {{own, block.module->output().width}};
  return labels;
}

}  // namespace

ModuleConfig SaveSources(const JoinedSources& sources) {
  std::vector<ModuleConfig> saved;
  for (const ValueSource& source : sources) {
    saved.emplace_back().SetCount(kKindNames[static_cast<size_t>(source.kind)], source.index);
  }
  return ModuleConfig().Set("sources", std::move(saved));
}

JoinedSources LoadSources(const ModuleConfig& config) {
  JoinedSources sources;
  for (const ModuleConfig& source : config.Configs("sources")) {
    sources.push_back(LoadSource(source));
  }
  return sources;
}

SampleCost WiredBlock::cost() const {
  SampleCost cost = module->cost() + SampleCost::OfFloats(module->output().columns());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const BlockShape& shape = module->inputs()[index];
    const bool is_copied = shape.is_sequence() || inputs[index].size() > 1;
    cost += SampleCost::OfFloats(shape.columns()) * (is_copied ? 2 : 1);
  }
  return cost;
}

std::vector<ModuleConfig> SaveWiring(const std::vector<WiredBlock>& blocks) {
  std::vector<ModuleConfig> wiring;
  for (const WiredBlock& block : blocks) {
    std::vector<ModuleConfig> inputs(block.inputs.size());
    std::ranges::transform(block.inputs, inputs.begin(), SaveSources);
    wiring.emplace_back().Set("name", block.name).Set("inputs", std::move(inputs));
  }
  return wiring;
}

std::vector<WiredBlock> LoadWiring(const std::vector<ModuleConfig>& wiring,
                                   const std::vector<NamedModule>& modules) {
  if (wiring.size() != modules.size()) {
    throw ModuleError(fmt::format("it wires {} blocks, but has {}", wiring.size(), modules.size()));
  }
  const std::vector<BlockPtr> typed = ModuleChildren(modules).All<BlockModule>();
  std::vector<WiredBlock> blocks;
  for (size_t index = 0; index < modules.size(); ++index) {
    WiredBlock& block = blocks.emplace_back(WiredBlock{modules[index].name, typed[index]});
    for (const ModuleConfig& input : wiring[index].Configs("inputs")) {
      block.inputs.push_back(LoadSources(input));
    }
  }
  return blocks;
}

ValueShapes::ValueShapes(int64_t dense_features, const PooledEmbeddings& embeddings)
    : dense_features_(dense_features), sparse_(embeddings.features()) {}

BlockShape ValueShapes::Of(ValueSource source) const {
  const auto kind = static_cast<size_t>(source.kind);
  const std::array<int64_t, 3> counts = {dense_features_, std::ssize(sparse_), block_count()};
  if (source.index >= counts[kind]) {
    throw ModuleError(fmt::format("it reads {} {}, but there are only {} before it",
                                  kKindNames[kind], source.index, counts[kind]));
  }
  if (source.kind == Kind::kDense) return {1};
  if (source.kind == Kind::kBlock) return blocks_[source.index];
  return {sparse_[source.index].dim, sparse_[source.index].max_length};
}

BlockShape ValueShapes::Of(const JoinedSources& sources) const {
  if (sources.empty()) throw ModuleError("it has no inputs");
  if (std::set(sources.begin(), sources.end()).size() < sources.size()) {
    throw ModuleError("it reads one value twice");
  }
  BlockShape joined = {0, Of(sources.front()).max_length};
  for (const ValueSource& source : sources) {
    const BlockShape shape = Of(source);
    if (shape.max_length != joined.max_length) {
      throw ModuleError(fmt::format("it joins {} to {}", shape.ToString(), joined.ToString()));
    }
    joined.width += shape.width;
    if (joined.width <= kMaxBlockColumns / joined.positions()) continue;
    throw ModuleError("its input is over 2^28 values for each sample. Give it less.");
  }
  return joined;
}

ValueSource ValueShapes::Add(const WiredBlock& block) {
  std::vector<BlockShape> given;
  given.reserve(block.inputs.size());
  for (const JoinedSources& sources : block.inputs) {
    given.push_back(Of(sources));
  }
  if (given != block.module->inputs()) {
    throw ModuleError(
        fmt::format("its block {:?} is given other inputs than it takes", block.name));
  }
  const BlockShape& output = block.module->output();
  if (output.width > kMaxBlockColumns / output.positions()) {
    throw ModuleError("its output is over 2^28 values for each sample. Make it narrower.");
  }
  blocks_.push_back(output);
  return {Kind::kBlock, block_count() - 1};
}

void LabelBlocks(const std::vector<WiredBlock>& blocks, const ColumnLabels& dense,
                 const ColumnLabels& pooled, AxisLabels& axes) {
  std::vector<ColumnLabels> outputs;
  for (const WiredBlock& block : blocks) {
    std::vector<ColumnLabels> inputs;
    for (const JoinedSources& sources : block.inputs) {
      ColumnLabels& labels = inputs.emplace_back();
      for (const auto& [kind, index] : sources) {
        if (kind == Kind::kBlock) {
          labels.insert(labels.end(), outputs[index].begin(), outputs[index].end());
        } else {
          labels.push_back((kind == Kind::kDense ? dense : pooled)[index]);
        }
      }
    }
    outputs.push_back(OutputLabels(block, block.module->Label(inputs, axes)));
  }
}

}  // namespace tessera
