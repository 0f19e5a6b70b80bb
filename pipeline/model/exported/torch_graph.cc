#include "pipeline/model/exported/torch_graph.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/blocks/block_kernels.h"
#include "kernels/random.h"
#include "pipeline/comm/communicator.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

using Kind = TracedArgument::Kind;

struct Frame {
  c10::Device device;
  int64_t rows = 0;
  std::vector<at::Tensor> values;  // Undefined before they are made, and after their last use.
};

// From `aten.add.Tensor`.
c10::OperatorHandle OperatorNamed(const std::string& name) {
  const size_t first = name.find('.') + 1;
  const size_t last = name.rfind('.');
  const std::string overload = name.substr(last + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(
      ("aten::" + name.substr(first, last - first)).c_str(),
      overload == "default" ? "" : overload.c_str());
}

// Gives one argument the type that the schema asks for, which the dispatcher takes on trust.
class ArgumentBoxer {
 public:
  ArgumentBoxer(const c10::Argument& parameter, const Frame& frame)
      : parameter_(parameter), frame_(frame) {}

  c10::IValue Box(const TracedArgument& argument) const {
    c10::TypePtr type = parameter_.real_type();
    const auto optional = type->cast<c10::OptionalType>();
    if (optional) type = optional->getElementType();
    if (type->kind() == c10::TypeKind::DeviceObjType) return frame_.device;
    if (argument.kind != Kind::kNone) return BoxAs(*type, argument);
    Require(optional || parameter_.default_value());
    return parameter_.default_value().value_or(c10::IValue());
  }

 private:
  void Require(bool fits) const {
    TORCH_CHECK(fits, "its argument `", parameter_.name(), "` is not of the type ",
                parameter_.real_type()->str());
  }

  c10::IValue BoxAs(const c10::Type& type, const TracedArgument& argument) const {
    switch (type.kind()) {
      case c10::TypeKind::TensorType:
        return TensorOf(argument);
      case c10::TypeKind::IntType:
      case c10::TypeKind::SymIntType:
        return IntegerOf(argument);
      case c10::TypeKind::FloatType:
        return ScalarOf(argument).toDouble();
      case c10::TypeKind::NumberType:
        return ScalarOf(argument);
      case c10::TypeKind::BoolType:
        return ScalarOf(argument).toBool();
      case c10::TypeKind::StringType:
        Require(argument.kind == Kind::kText);
        return argument.text;
      case c10::TypeKind::ScalarTypeType:
        Require(argument.kind == Kind::kElementType);
        return ScalarTypeOf(static_cast<ElementType>(argument.integer));
      default:
        Require(type.kind() == c10::TypeKind::ListType);
        return ListOf(*type.containedType(0), argument);
    }
  }

  c10::IValue ListOf(const c10::Type& element, const TracedArgument& list) const {
    if (element.kind() == c10::TypeKind::TensorType) {
      return Collect<at::Tensor>(list, [this](const auto& item) { return TensorOf(item); });
    }
    if (element.kind() == c10::TypeKind::OptionalType) {
      return Collect<std::optional<at::Tensor>>(list, [this](const auto& item) {
        return item.kind == Kind::kNone ? std::nullopt : std::optional(TensorOf(item));
      });
    }
    Require(element.kind() == c10::TypeKind::IntType ||
            element.kind() == c10::TypeKind::SymIntType);
    if (list.kind == Kind::kList) {
      return Collect<int64_t>(list, [this](const auto& item) { return IntegerOf(item); });
    }
    return std::vector<int64_t>(parameter_.N().value_or(1), IntegerOf(list));
  }

  template <typename T, typename Convert>
  c10::List<T> Collect(const TracedArgument& list, Convert convert) const {
    Require(list.kind == Kind::kList);
    c10::List<T> items;
    for (const TracedArgument& item : list.items) {
      items.push_back(convert(item));
    }
    return items;
  }

  // A number in a tensor's place, as in x + 1, has no say in the result's type.
  at::Tensor TensorOf(const TracedArgument& argument) const {
    if (argument.kind == Kind::kValue) return frame_.values[argument.integer];
    return at::native::wrapped_scalar_tensor(ScalarOf(argument));
  }

  c10::Scalar ScalarOf(const TracedArgument& argument) const {
    if (argument.kind == Kind::kNumber) return argument.number;
    if (argument.kind == Kind::kFlag) return argument.integer != 0;
    return IntegerOf(argument);
  }

  int64_t IntegerOf(const TracedArgument& argument) const {
    if (argument.kind == Kind::kBatchSize) return argument.integer * frame_.rows;
    Require(argument.kind == Kind::kInteger);
    return argument.integer;
  }

  const c10::Argument& parameter_;
  const Frame& frame_;
};

// Returns the results, a list's one by one.
std::vector<at::Tensor> Dispatch(const TracedCall& call, const Frame& frame) {
  const c10::OperatorHandle handle = OperatorNamed(call.name);
  std::vector<c10::IValue> stack;
  for (const c10::Argument& parameter : handle.schema().arguments()) {
    stack.push_back(ArgumentBoxer(parameter, frame).Box(call.Argument(parameter.name())));
  }
  handle.callBoxed(stack);
  if (stack.size() == 1 && stack.front().isTensorList()) return stack.front().toTensorVector();
  std::vector<at::Tensor> results;
  results.reserve(stack.size());
  for (c10::IValue& result : stack) {
    results.push_back(std::move(result).toTensor());
  }
  return results;
}

class GraphRunner {
 public:
  GraphRunner(const TracedGraph& graph, const TorchPass& pass, std::vector<at::Tensor> inputs)
      : graph_(graph),
        pass_(pass),
        frame_{pass.device, std::max<int64_t>(pass.batch.rows(), 1), std::move(inputs)} {
    frame_.values.resize(graph.values.size());
  }

  std::vector<at::Tensor> Run() && {
    for (int index = 0; index < std::ssize(graph_.calls); ++index) {
      const TracedCall& call = graph_.calls[index];
      try {
        Keep(call, ResultsOf(call));
      } catch (const c10::Error& error) {
        ThrowTorchError(error, call.ToString());
      }
      for (const int operand : call.operands) {
        if (graph_.values[operand].last_use == index) frame_.values[operand].reset();
      }
    }
    return std::move(frame_.values);
  }

 private:
  std::vector<at::Tensor> ResultsOf(const TracedCall& call) {
    if (call.kind == OperatorKind::kDropout) return {Drop(call)};
    // By the stated shape, since squeeze would take the axis of a batch of one, and by reshape,
    // since strides may not be those that were traced.
    if (call.kind == OperatorKind::kReshape) {
      return {OperandOf(call).reshape(graph_.values[*call.results[0]].ShapeFor(frame_.rows))};
    }
    std::vector<at::Tensor> results = Dispatch(call, frame_);
    if (call.is_global) results[0] = OverAllRanks(call, results[0]);
    return results;
  }

  const at::Tensor& OperandOf(const TracedCall& call) const {
    return frame_.values[call.operands.front()];
  }

  // That no sample depends on another was concluded from these shapes.
  void Keep(const TracedCall& call, const std::vector<at::Tensor>& results) {
    for (size_t place = 0; place < call.results.size(); ++place) {
      if (!call.results[place]) continue;
      const int index = *call.results[place];
      const std::vector<int64_t> shape = graph_.values[index].ShapeFor(frame_.rows);
      TORCH_CHECK(place < results.size() && results[place].sizes().equals(shape),
                  "it has no result of the shape ", FormatShape(shape),
                  ", as the program says. Save the module again with tessera.exported.save.");
      frame_.values[index] = results[place];
    }
  }

  // A sample's elements are numbered in row-major order. A value that all samples share is dropped
  // like the batch's first sample.
  at::Tensor Drop(const TracedCall& call) {
    const std::string name = fmt::format("dropout/module.{}", dropouts_++);
    const at::Tensor& input = OperandOf(call);
    const double rate = call.Argument("p").number;
    const TracedArgument& train = call.Argument("train");
    const bool is_on = train.kind == TracedArgument::Kind::kNone || train.integer != 0;
    if (!pass_.is_training || !is_on || input.numel() == 0) return input;
    if (rate == 1) return input.mul(0);

    const TracedValue& value = graph_.values[call.operands.front()];
    const int64_t rows = value.batch_axis ? frame_.rows : 1;
    const at::Tensor factors = input.new_ones({rows, value.Elements()}, c10::kFloat);
    const at::Tensor zero = value.batch_axis ? at::Tensor() : input.new_zeros({1}, c10::kLong);
    const Matrix matrix = {factors.data_ptr<float>(), rows, value.Elements(), value.Elements()};
    pass_.scope.device.kernels().blocks().Run(
        DropValues{
            .input = matrix,
            .rate = rate,
            .key = KeyOf(pass_.scope.seed, name),
            .step = pass_.batch.step,
            .first_sample = value.batch_axis ? pass_.batch.first_sample : zero.data_ptr<int64_t>(),
            .output = matrix},
        pass_.stream);
    const int64_t adjacent = value.batch_axis ? value.AdjacentElements() : value.Elements();
    const at::Tensor in_place = factors.view({rows, -1, adjacent}).transpose(0, 1);
    return input.mul(in_place.reshape(input.sizes()).to(input.scalar_type()));
  }

  // Every rank uses the sums, so their gradients are summed too. Autograd takes its steps in the
  // reverse order of their making, so the ranks' collectives match.
  at::Tensor OverAllRanks(const TracedCall& call, const at::Tensor& own) const {
    Communicator* world = pass_.scope.world;
    if (world == nullptr || world->size() == 1 || own.numel() == 0) return own;
    const auto add_up = [world, stream = pass_.stream,
                         has_rows = pass_.batch.rows() > 0](const at::Tensor& terms) {
      // Autograd is not to see this.
      const at::Tensor memory = terms.variable_data();
      if (!has_rows) memory.zero_();
      world->AllReduce(memory.data_ptr<float>(), memory.numel(), stream);
      return terms;
    };
    const bool is_mean = call.kind == OperatorKind::kMean;
    const at::Tensor flat = own.reshape({-1}).to(c10::kFloat);
    const at::Tensor sums =
        add_up(at::cat({is_mean ? flat.mul(frame_.rows) : flat, flat.new_full({1}, frame_.rows)}));
    if (sums.requires_grad()) {
      sums.register_hook([add_up](const at::Tensor& gradient) {
        return add_up(gradient.clone(c10::MemoryFormat::Contiguous));
      });
    }
    at::Tensor whole = sums.narrow(0, 0, own.numel());
    if (is_mean) whole = whole.div(sums.detach().select(0, -1));
    return whole.view(own.sizes()).to(own.scalar_type());
  }

  const TracedGraph& graph_;
  const TorchPass& pass_;
  Frame frame_;
  int dropouts_ = 0;
};

}  // namespace

c10::ScalarType ScalarTypeOf(ElementType type) {
  constexpr std::array kTypes = {c10::kFloat, c10::kDouble, c10::kHalf, c10::kBFloat16, c10::kLong,
                                 c10::kInt,   c10::kShort,  c10::kChar, c10::kByte,     c10::kBool};
  return kTypes.at(static_cast<size_t>(type));
}

std::vector<at::Tensor> RunTracedGraph(const TracedGraph& graph, const TorchPass& pass,
                                       std::vector<at::Tensor> inputs) {
  return GraphRunner(graph, pass, std::move(inputs)).Run();
}

void ThrowTorchError(const c10::Error& error, std::string_view place) {
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) {
    throw OutOfMemory(fmt::format("out of memory in the exported module's {}: {}", place,
                                  error.what_without_backtrace()));
  }
  throw std::runtime_error(
      fmt::format("the exported module's {} failed: {}", place, error.what_without_backtrace()));
}

}  // namespace tessera
