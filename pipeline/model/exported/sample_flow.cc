#include "pipeline/model/exported/sample_flow.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>
#include <string>

namespace tessera {
namespace {

using Kind = TracedArgument::Kind;

constexpr std::string_view kAlongBatch = "works along the batch axis";
constexpr std::string_view kUsesPlaces = "computes with the samples' places in the batch";

std::span<const TracedArgument> ItemsOf(const TracedArgument& argument) {
  return argument.kind == Kind::kList ? std::span(argument.items) : std::span(&argument, 1);
}

int RankOf(const TracedValue& value) {
  return static_cast<int>(value.sizes.size());
}

// Elements along the batch axis, for each sample.
int64_t ShareOf(const TracedValue& value) {
  return value.sizes[*value.batch_axis];
}

// No axes at all stand for every axis.
bool NamesBatchAxis(const TracedArgument& axes, const TracedValue& value) {
  const auto is_other_axis = [&](const TracedArgument& axis) {
    return axis.kind == Kind::kInteger && axis.integer != *value.batch_axis &&
           axis.integer != *value.batch_axis - RankOf(value);
  };
  return ItemsOf(axes).empty() || !std::ranges::all_of(ItemsOf(axes), is_other_axis);
}

// Its letter, or under an ellipsis its negative place from that one's end.
int EinsumLabel(std::string_view term, const TracedValue& value) {
  const int axis = *value.batch_axis;
  const size_t ellipsis = term.find("...");
  if (static_cast<size_t>(axis) < std::min(ellipsis, term.size())) return term[axis];
  if (ellipsis == std::string_view::npos) throw DamagedProgram("an einsum does not fit its shapes");
  const std::string_view tail = term.substr(ellipsis + 3);
  const int place = axis - (RankOf(value) - static_cast<int>(tail.size()));
  return place < 0 ? place : tail[place];
}

std::string_view ArgumentForBatchSize(OperatorKind kind) {
  switch (kind) {
    case OperatorKind::kReshape:
    case OperatorKind::kExpand:
    case OperatorKind::kFill:
      return "size";
    case OperatorKind::kRepeat:
      return "repeats";
    case OperatorKind::kRange:
      return "end";
    default:
      return "";
  }
}

class CallFollower {
 public:
  CallFollower(TracedCall& call, std::vector<TracedValue>& values) : call_(call), values_(values) {}

  void Follow(bool is_training) {
    CheckUseOfBatchSize();
    CheckUseOfSampleNumbers();
    CheckOwnArguments();
    const TracedValue* source = call_.kind == OperatorKind::kFill ? nullptr : CommonSource();
    if (source != nullptr && WorksAlongBatch()) RefuseMixing(call_, kAlongBatch);
    for (const std::optional<int>& index : call_.results) {
      if (!index) continue;
      TracedValue& result = values_[*index];
      if (source == nullptr) {
        Originate(result);
      } else if (result.batch_axis) {
        result.run = RunOf(result, *source);
        result.numbers_samples = source->numbers_samples && call_.kind != OperatorKind::kIndex;
      } else {
        MakeGlobal(is_training);
      }
    }
  }

 private:
  // Null unless it is a value with a batch axis.
  const TracedValue* Batched(const TracedArgument& argument) const {
    if (argument.kind != Kind::kValue || !values_[argument.integer].batch_axis) return nullptr;
    return &values_[argument.integer];
  }

  bool NumbersSamples(const TracedArgument& argument) const {
    return argument.kind == Kind::kValue && values_[argument.integer].numbers_samples;
  }

  void CheckUseOfBatchSize() const {
    for (const auto& [name, argument] : call_.arguments) {
      if (name == ArgumentForBatchSize(call_.kind)) continue;
      if (std::ranges::count(ItemsOf(argument), Kind::kBatchSize, &TracedArgument::kind) == 0) {
        continue;
      }
      RefuseMixing(call_, "computes with the batch size");
    }
  }

  // They may only be reshaped, and pick each sample's own values, as in x[arange(len(x)), last].
  void CheckUseOfSampleNumbers() const {
    if (call_.kind == OperatorKind::kReshape || call_.kind == OperatorKind::kExpand) return;
    const auto numbers_samples = [this](int index) { return values_[index].numbers_samples; };
    const TracedArgument* own = call_.kind == OperatorKind::kIndex ? IndexOfBatchAxis() : nullptr;
    const int allowed = own != nullptr && NumbersSamples(*own) ? 1 : 0;
    if (std::ranges::count_if(call_.operands, numbers_samples) == allowed) return;
    RefuseMixing(call_, kUsesPlaces);
  }

  // Null if the indexed value has no batch axis, or that axis is taken whole.
  const TracedArgument* IndexOfBatchAxis() const {
    const TracedValue* self = Batched(call_.Argument("self"));
    const std::vector<TracedArgument>& indices = call_.Argument("indices").items;
    if (self == nullptr || *self->batch_axis >= std::ssize(indices)) return nullptr;
    const TracedArgument& index = indices[*self->batch_axis];
    return index.kind == Kind::kNone ? nullptr : &index;
  }

  // Of the calls that the runner makes in its own way.
  void CheckOwnArguments() const {
    const bool has_one_result =
        !call_.results.empty() && call_.results.front() &&
        std::ranges::count(call_.results, std::optional<int>()) + 1 == std::ssize(call_.results);
    const auto has_only_operand = [&](std::string_view name) {
      return call_.Argument(name).kind == Kind::kValue && call_.operands.size() == 1;
    };
    bool is_whole = true;
    if (call_.kind == OperatorKind::kDropout) {
      const TracedArgument& rate = call_.Argument("p");
      is_whole = has_one_result && has_only_operand("input") && rate.kind == Kind::kNumber &&
                 rate.number >= 0 && rate.number <= 1;
    } else if (call_.kind == OperatorKind::kReshape || call_.kind == OperatorKind::kSum ||
               call_.kind == OperatorKind::kMean) {
      is_whole = has_one_result && has_only_operand("self");
    }
    if (!is_whole) throw DamagedProgram(call_.ToString() + " has the wrong arguments or results");
    if (call_.kind != OperatorKind::kEmbedding) return;
    for (const char* option : {"scale_grad_by_freq", "sparse"}) {
      if (call_.Argument(option).integer == 0) continue;
      throw ModuleError(fmt::format("{} sets {}. Leave that out, or make it a table of the job.",
                                    call_.ToString(), option));
    }
  }

  // One of the operands with a batch axis, which all have their samples in the same places.
  const TracedValue* CommonSource() const {
    const TracedValue* source = nullptr;
    for (const int index : call_.operands) {
      const TracedValue& operand = values_[index];
      if (!operand.batch_axis) continue;
      if (source != nullptr &&
          (operand.run != source->run || ShareOf(operand) != ShareOf(*source))) {
        RefuseMixing(call_, "joins tensors that hold the samples in different orders");
      }
      source = &operand;
    }
    return source;
  }

  bool WorksAlongBatch() const {
    const TracedValue* self = Batched(call_.Argument("self"));
    switch (call_.kind) {
      case OperatorKind::kAlongAxes: {
        const bool has_several = call_.arguments.contains("dims");
        return self != nullptr &&
               NamesBatchAxis(call_.Argument(has_several ? "dims" : "dim"), *self);
      }
      case OperatorKind::kGather:
        return self != nullptr && (NamesBatchAxis(call_.Argument("dim"), *self) ||
                                   !AllOperandsHaveBatchAxis(*self->batch_axis));
      case OperatorKind::kInterleave:
        return call_.Argument("dim").kind != Kind::kInteger;
      case OperatorKind::kTriangle:
        return self == nullptr || *self->batch_axis >= RankOf(*self) - 2;
      case OperatorKind::kPad:
        return self == nullptr || PadsBatchAxis(*self);
      case OperatorKind::kImage: {
        const TracedValue* input = self != nullptr ? self : Batched(call_.Argument("input"));
        return input == nullptr || input->batch_axis != 0 ||
               Batched(call_.Argument("weight")) != nullptr ||
               Batched(call_.Argument("bias")) != nullptr;
      }
      case OperatorKind::kEinsum:
        return EinsumLabels().size() != 1;
      case OperatorKind::kEmbedding:
        return Batched(call_.Argument("weight")) != nullptr;
      case OperatorKind::kIndex: {
        const TracedArgument* index = IndexOfBatchAxis();
        return index != nullptr && !(NumbersSamples(*index) && ShareOf(*self) == 1);
      }
      default:
        return false;
    }
  }

  bool AllOperandsHaveBatchAxis(int axis) const {
    return std::ranges::all_of(call_.operands,
                               [&](int index) { return values_[index].batch_axis == axis; });
  }

  // The amounts come in pairs, from the last axis on.
  bool PadsBatchAxis(const TracedValue& self) const {
    const std::span<const TracedArgument> amounts = ItemsOf(call_.Argument("pad"));
    const int first = 2 * (RankOf(self) - 1 - *self.batch_axis);
    const auto is_padded = [&](int side) {
      return side < std::ssize(amounts) && amounts[side].integer != 0;
    };
    return is_padded(first) || is_padded(first + 1);
  }

  // Those of the operands' batch axes.
  std::set<int> EinsumLabels() const {
    std::string equation = call_.Argument("equation").text;
    std::erase(equation, ' ');
    std::string_view terms = std::string_view(equation).substr(0, equation.find("->"));
    std::set<int> labels;
    for (const TracedArgument& operand : ItemsOf(call_.Argument("tensors"))) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      if (const TracedValue* value = Batched(operand)) labels.insert(EinsumLabel(term, *value));
    }
    return labels;
  }

  // A batch axis that comes from a size is the same for all samples, but for that of arange.
  void Originate(TracedValue& result) const {
    if (!result.batch_axis) return;
    result.run = ShareOf(result);
    result.numbers_samples = call_.kind == OperatorKind::kRange;
    if (result.numbers_samples && result.run > 1) {
      RefuseMixing(call_, kUsesPlaces);
    }
  }

  int64_t RunOf(const TracedValue& result, const TracedValue& source) const {
    if (call_.kind == OperatorKind::kReshape) return RunAfterReshape(result, source);
    const bool repeats =
        call_.kind == OperatorKind::kRepeat || call_.kind == OperatorKind::kInterleave;
    const int64_t growth = repeats ? ShareOf(result) / ShareOf(source) : 1;
    if (ShareOf(result) != growth * ShareOf(source)) RefuseMixing(call_, kAlongBatch);
    return call_.kind == OperatorKind::kInterleave ? source.run * growth : source.run;
  }

  int64_t RunAfterReshape(const TracedValue& result, const TracedValue& source) const {
    if (result.Elements() != source.Elements()) {
      throw DamagedProgram(call_.ToString() + " changes the number of elements");
    }
    if (result.Elements() == 0) return ShareOf(result);
    const int64_t behind = result.Elements(*result.batch_axis + 1);
    const int64_t run = source.AdjacentElements() / behind;
    if (source.AdjacentElements() % behind == 0 && ShareOf(result) % run == 0) return run;
    RefuseMixing(call_, "moves values from one sample to another");
  }

  void MakeGlobal(bool is_training) {
    if (call_.kind != OperatorKind::kSum && call_.kind != OperatorKind::kMean) {
      RefuseMixing(call_, kAlongBatch);
    }
    call_.is_global = true;
    if (is_training) return;
    throw ModuleError(fmt::format(
        "{} takes statistics of the batch in eval mode, so a score would depend on the samples "
        "beside it. Keep running statistics in buffers, as BatchNorm1d does by default.",
        call_.ToString()));
  }

  TracedCall& call_;
  std::vector<TracedValue>& values_;
};

}  // namespace

void FollowSamples(TracedGraph& graph, bool is_training) {
  for (TracedCall& call : graph.calls) {
    CallFollower(call, graph.values).Follow(is_training);
  }
  for (const int output : graph.outputs) {
    if (!graph.values[output].numbers_samples) continue;
    RefuseMixing({.name = "an output"}, "holds the samples' places in the batch");
  }
}

void RefuseMixing(const TracedCall& call, std::string_view what) {
  throw ModuleError(fmt::format(
      "{} {}, so the model would depend on the number of workers. Treat each sample on its own; "
      "only sum, mean and batch norm may span the batch, in training.",
      call.ToString(), what));
}

}  // namespace tessera
