#include "pipeline/model/graph/block_spec.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/graph/basic_blocks.h"
#include "proto/model_spec.pb.h"

namespace tessera {
namespace {

using v1::BlockSpec;

// A block's inputs as the job names them. Each way to take them adds to the block's wiring, and
// throws ModuleError, with their names, if they do not fit.
class NamedInputs {
 public:
  NamedInputs(const std::vector<std::string>& inputs, const InputReader& reader, InputNames& names,
              const ValueShapes& shapes)
      : names_(names), shapes_(shapes) {
    std::set<ValueSource> seen;
    for (const std::string& name : inputs) {
      for (const ValueSource& source : by_name_.emplace_back(names.Resolve(name, reader))) {
        all_.push_back(source);
        if (seen.insert(source).second) continue;
        reader.Refuse(fmt::format("it reads {:?} twice. Name it once.", names.NameOf(source)));
      }
    }
  }

  int64_t count() const { return std::ssize(all_); }
  const std::vector<JoinedSources>& wiring() const { return wiring_; }

  BlockShape Joined() { return Take(all_); }

  BlockShape Vector() {
    RequireAll(/*sequences=*/false);
    return Joined();
  }

  BlockShape Sequence() {
    RequireAll(/*sequences=*/true);
    return Joined();
  }

  // Takes them side by side, and returns the width of each.
  int64_t EqualVectors() {
    Vector();
    if (count() < 2) {
      throw ModuleError("it has one input, but works on pairs. List two or more of one width.");
    }
    for (const ValueSource& source : all_) {
      if (shapes_.Of(source) == shapes_.Of(all_.front())) continue;
      throw ModuleError(
          fmt::format("{}, but {}, and it needs one width for all. Put a linear "
                      "block in between.",
                      Describe(all_.front()), Describe(source)));
    }
    return shapes_.Of(all_.front()).width;
  }

  // One input for each name.
  std::vector<BlockShape> Separate() {
    std::vector<BlockShape> shapes;
    shapes.reserve(by_name_.size());
    for (const JoinedSources& sources : by_name_) {
      shapes.push_back(Take(sources));
    }
    return shapes;
  }

  std::pair<BlockShape, BlockShape> VectorAndSequence() {
    JoinedSources vectors;
    JoinedSources sequences;
    for (const ValueSource& source : all_) {
      (shapes_.Of(source).is_sequence() ? sequences : vectors).push_back(source);
    }
    if (vectors.empty() || sequences.empty()) {
      throw ModuleError(
          fmt::format("it takes a target and a sequence, but is given no {}. List "
                      "both, as in [item, history].",
                      vectors.empty() ? "vector" : "sequence"));
    }
    return {Take(vectors), Take(sequences)};
  }

 private:
  std::string Describe(ValueSource source) const {
    return fmt::format("{:?} is {}", names_.NameOf(source), shapes_.Of(source).ToString());
  }

  void RequireAll(bool sequences) const {
    for (const ValueSource& source : all_) {
      if (shapes_.Of(source).is_sequence() == sequences) continue;
      throw ModuleError(fmt::format(
          "{}, but it takes {}", Describe(source),
          sequences ? "sequences. A feature is one with `pooling: none`."
                    : "vectors. A graph's pool or target_attention makes one of a sequence."));
    }
  }

  BlockShape Take(const JoinedSources& sources) {
    const BlockShape first = shapes_.Of(sources.front());
    for (const ValueSource& source : sources) {
      const BlockShape shape = shapes_.Of(source);
      if (shape.max_length == first.max_length) continue;
      throw ModuleError(fmt::format("{}, but {}, so they cannot be joined. {}",
                                    Describe(sources.front()), Describe(source),
                                    shape.is_sequence() && first.is_sequence()
                                        ? "Truncate both to one length."
                                        : "Put a pool or target_attention block in between."));
    }
    wiring_.push_back(sources);
    return shapes_.Of(sources);
  }

  const InputNames& names_;
  const ValueShapes& shapes_;
  std::vector<JoinedSources> by_name_;
  JoinedSources all_;
  std::vector<JoinedSources> wiring_;
};

template <typename Settings>
std::vector<int64_t> WidthsOf(const Settings& settings) {
  return {settings.widths().begin(), settings.widths().end()};
}

PositionPooling PoolingOf(BlockSpec::Pool::Mode mode) {
  if (mode == BlockSpec::Pool::SUM) return PositionPooling::kSum;
  return mode == BlockSpec::Pool::LAST ? PositionPooling::kLast : PositionPooling::kMean;
}

LayerPtr LayerOf(const BlockSpec& spec, int64_t width) {
  if (spec.has_mlp()) return NewMlp(width, WidthsOf(spec.mlp()));
  if (spec.has_linear()) return NewLinear(width, spec.linear().width());
  return NewLowRankCrossNet(width, spec.cross_network().layers(), spec.cross_network().rank());
}

BlockPtr SumOf(const BlockSpec& spec, NamedInputs& inputs) {
  const std::vector<BlockShape> shapes = inputs.Separate();
  for (int index = 1; index < std::ssize(shapes); ++index) {
    if (shapes[index] == shapes.front()) continue;
    throw ModuleError(fmt::format(
        "{:?} is {}, but {:?} is {}, and a sum needs one shape. Put a linear block in between.",
        spec.inputs(0), shapes.front().ToString(), spec.inputs(index), shapes[index].ToString()));
  }
  return NewAddBlock(shapes.front(), std::ssize(shapes));
}

BlockPtr ModuleOf(const BlockSpec& spec, NamedInputs& inputs) {
  switch (spec.kind_case()) {
    case BlockSpec::kMlp:
    case BlockSpec::kLinear:
    case BlockSpec::kCrossNetwork: {
      const BlockShape input = inputs.Joined();
      return NewLayerBlock(LayerOf(spec, input.width), input.max_length);
    }
    case BlockSpec::kDotInteraction:
      return NewDotBlock(inputs.count(), inputs.EqualVectors());
    case BlockSpec::kFactorizationMachine:
      return NewFactorizationMachine(inputs.count(), inputs.EqualVectors(),
                                     spec.factorization_machine().elementwise());
    case BlockSpec::kLayerNorm:
      return NewLayerNorm(inputs.Joined(), spec.layer_norm().epsilon());
    case BlockSpec::kDropout:
      return NewDropout(inputs.Joined(), spec.dropout().rate(), spec.name());
    case BlockSpec::kTargetAttention: {
      const auto [target, sequence] = inputs.VectorAndSequence();
      return NewTargetAttention(target, sequence, WidthsOf(spec.target_attention()),
                                spec.target_attention().softmax());
    }
    case BlockSpec::kSelfAttention: {
      const BlockSpec::SelfAttention& attention = spec.self_attention();
      return NewSelfAttention(inputs.Sequence(), {attention.heads(), attention.causal(),
                                                  attention.positions(), attention.residual()});
    }
    case BlockSpec::kPool:
      return NewSequencePool(inputs.Sequence(), PoolingOf(spec.pool().mode()));
    case BlockSpec::kMixtureOfExperts:
      return NewMixtureOfExperts(inputs.Vector(), spec.mixture_of_experts().experts(),
                                 WidthsOf(spec.mixture_of_experts()));
    case BlockSpec::kGate:
      return NewGate(inputs.Separate());
    case BlockSpec::kAdd:
      return SumOf(spec, inputs);
    case BlockSpec::kConcat:
      return NewConcatBlock(inputs.Joined());
    case BlockSpec::KIND_NOT_SET:
      break;
  }
  throw ModuleError("it has no kind");
}

template <typename Build>
WiredBlock Wire(const std::string& name, NamedInputs inputs, const InputReader& reader,
                ValueShapes& shapes, const Build& build) {
  try {
    WiredBlock block = {name, build(inputs)};
    block.inputs = inputs.wiring();
    shapes.Add(block);
    return block;
  } catch (const ModuleError& error) {
    const std::string cause = error.what();
    reader.Refuse(cause.ends_with('.') ? cause : cause + ".");
  }
}

}  // namespace

WiredBlock WireBlock(const BlockSpec& spec, const InputReader& reader, InputNames& names,
                     ValueShapes& shapes) {
  const std::vector<std::string> listed(spec.inputs().begin(), spec.inputs().end());
  return Wire(spec.name(), NamedInputs(listed, reader, names, shapes), reader, shapes,
              [&spec](NamedInputs& inputs) { return ModuleOf(spec, inputs); });
}

WiredBlock WireLayers(const std::string& name, const std::vector<std::string>& inputs,
                      const std::vector<int64_t>& widths, const InputReader& reader,
                      InputNames& names, ValueShapes& shapes) {
  const auto build = [&widths](NamedInputs& named) {
    const BlockShape input = named.Vector();
    if (widths.empty()) return NewConcatBlock(input);
    return NewLayerBlock(NewLinearEndedMlp(input.width, widths));
  };
  return Wire(name, NamedInputs(inputs, reader, names, shapes), reader, shapes, build);
}

}  // namespace tessera
