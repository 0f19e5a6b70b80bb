#include "pipeline/model/exported/program_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <utility>

#include "pipeline/model/exported/sample_flow.h"
#include "serializer/module_config.h"

namespace tessera {
namespace {

using Json = nlohmann::json;
using Kind = TracedArgument::Kind;

constexpr size_t kMaxTextBytes = 1024;
constexpr size_t kMaxAxes = 16;
// Of a weight, or of a value in a batch of one sample.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - 1;
constexpr size_t kMostNamed = 8;
// In the order of ElementType.
constexpr std::array<std::string_view, 10> kTypeNames = {
    "float32", "float64", "float16", "bfloat16", "int64",
    "int32",   "int16",   "int8",    "uint8",    "bool"};

void Require(bool condition, std::string_view fault) {
  if (!condition) throw DamagedProgram(fault);
}

const Json::array_t& ListOf(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

// It is safe to print.
const std::string& TextOf(const Json& json) {
  const auto& text = json.get_ref<const std::string&>();
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7F; };
  Require(text.size() <= kMaxTextBytes && std::ranges::none_of(text, is_control),
          "a name is too long or holds a control character");
  return text;
}

std::vector<std::string> TextsOf(const Json& json) {
  std::vector<std::string> texts;
  for (const Json& item : ListOf(json)) {
    texts.push_back(TextOf(item));
  }
  return texts;
}

int64_t IntegerOf(const Json& json, int64_t low = std::numeric_limits<int64_t>::min(),
                  int64_t high = std::numeric_limits<int64_t>::max()) {
  const bool fits = json.is_number_unsigned() ? std::in_range<int64_t>(json.get<uint64_t>())
                                              : json.is_number_integer();
  Require(fits && json.get<int64_t>() >= low && json.get<int64_t>() <= high,
          "a size or an index is not a whole number within its range");
  return json.get<int64_t>();
}

// JSON has no numbers for what is not finite.
double NumberOf(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  const std::string& text = TextOf(json);
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  Require(text == "inf" || text == "-inf", "a number is malformed");
  return (text == "inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

ElementType TypeOf(const Json& json) {
  const auto* found = std::ranges::find(kTypeNames, TextOf(json));
  if (found != kTypeNames.end()) return static_cast<ElementType>(found - kTypeNames.begin());
  throw ModuleError(fmt::format("it uses the type {}. Use one of {}.", TextOf(json),
                                fmt::join(kTypeNames, ", ")));
}

// Leaves out zeros, so that no partial product overflows either.
void RequireModest(const std::vector<int64_t>& sizes) {
  int64_t elements = 1;
  for (const int64_t size : sizes) {
    elements *= std::max<int64_t>(size, 1);
    if (elements <= kMaxElements && sizes.size() <= kMaxAxes) continue;
    throw ModuleError(fmt::format(
        "a tensor has more than {} axes, or 2^31 elements for each sample. Make it smaller.",
        kMaxAxes));
  }
}

std::vector<int64_t> ShapeOf(const Json& json, int64_t least_size) {
  std::vector<int64_t> shape;
  for (const Json& size : ListOf(json)) {
    shape.push_back(IntegerOf(size, least_size, kMaxElements));
  }
  RequireModest(shape);
  return shape;
}

TracedConstant ConstantOf(const Json& json) {
  TracedConstant constant = {ShapeOf(json.at("shape"), 0), TypeOf(json.at("dtype"))};
  const Json::array_t& values = ListOf(json.at("values"));
  Require(std::ssize(values) == TracedValue{constant.shape}.Elements(),
          "a constant's values do not fit its shape");
  for (const Json& value : values) {
    if (IsFloating(constant.type)) {
      constant.numbers.push_back(NumberOf(value));
    } else {
      constant.integers.push_back(IntegerOf(value));
    }
  }
  return constant;
}

void ReadInputs(const Json& json, TracedProgram& program) {
  program.dense_features = IntegerOf(json.at("dense_features"), 0, kMaxElements);
  program.dense_names = TextsOf(json.at("dense_names"));
  Require(program.dense_names.empty() || std::ssize(program.dense_names) == program.dense_features,
          "the dense features and their names differ in number");
  for (const Json& feature : ListOf(json.at("features"))) {
    program.features.push_back({TextOf(feature.at("name")),
                                IntegerOf(feature.at("dim"), 1, kMaxElements),
                                IntegerOf(feature.at("max_length"), 0, kMaxElements)});
    RequireModest({program.features.back().dim, program.features.back().max_length});
  }
  std::set<std::string> names;
  for (const Json& entry : ListOf(json.at("weights"))) {
    TracedWeight weight = {TextOf(entry.at("name")), ShapeOf(entry.at("shape"), 1),
                           TypeOf(entry.at("dtype")), entry.at("trained").get<bool>()};
    Require(!weight.name.empty() && names.insert(weight.name).second,
            "a weight has no name of its own");
    Require(!weight.is_trained || weight.type == ElementType::kFloat32,
            "a trained weight is not float32");
    program.weights.push_back(std::move(weight));
  }
  for (const Json& constant : ListOf(json.at("constants"))) {
    program.constants.push_back(ConstantOf(constant));
  }
}

std::vector<TracedValue> InputValues(const TracedProgram& program) {
  std::vector<TracedValue> values = {{{1, program.dense_features}, 0}};
  for (const TracedFeature& feature : program.features) {
    TracedValue& value = values.emplace_back(TracedValue{{1, feature.dim}, 0});
    if (feature.max_length > 0) value.sizes = {1, feature.max_length, feature.dim};
  }
  for (const TracedFeature& feature : program.features) {
    if (feature.max_length > 0) values.push_back({{1}, 0});
  }
  for (const TracedWeight& weight : program.weights) {
    values.push_back({weight.shape});
  }
  for (const TracedConstant& constant : program.constants) {
    values.push_back({constant.shape});
  }
  return values;
}

TracedCall CallNamedBy(const Json& json) {
  return {.name = TextOf(json.at("op")), .place = TextOf(json.at("in"))};
}

// Comes before all else, since such an operator's arguments and results may be anything.
void RequireAllowedOperators(const Json& program) {
  std::set<std::string> seen;
  std::vector<std::string> refused;
  for (const char* graph : {"training", "scoring"}) {
    for (const Json& json : ListOf(program.at(graph).at("calls"))) {
      const TracedCall call = CallNamedBy(json);
      if (AllowedOperators().contains(call.name) || !seen.insert(call.name).second) continue;
      if (refused.size() < kMostNamed) refused.push_back(call.ToString());
    }
  }
  if (refused.empty()) return;
  if (seen.size() > kMostNamed) refused.push_back(fmt::format("{} more", seen.size() - kMostNamed));
  throw ModuleError(
      fmt::format("it calls operators that are not allowed: {}. Write the module with those that "
                  "docs/exported.md lists.",
                  fmt::join(refused, "; ")));
}

class GraphReader {
 public:
  explicit GraphReader(const TracedProgram& program)
      : weights_(program.weights), graph_{InputValues(program)} {}

  TracedGraph Read(const Json& json) && {
    for (const Json& call : ListOf(json.at("calls"))) {
      graph_.calls.push_back(ReadCall(call));
    }
    for (const Json& output : ListOf(json.at("outputs"))) {
      graph_.outputs.push_back(Returned(output));
      const TracedValue& value = graph_.values[graph_.outputs.back()];
      Require(value.batch_axis && value.sizes == std::vector<int64_t>{1},
              "an output is not one number for each sample");
    }
    for (const Json& update : ListOf(json.at("updates"))) {
      const auto weight =
          static_cast<int>(IntegerOf(update.at("weight"), 0, std::ssize(weights_) - 1));
      const int index = Returned(update.at("value"));
      const TracedValue& value = graph_.values[index];
      Require(!value.batch_axis && value.sizes == weights_[weight].shape &&
                  !weights_[weight].is_trained,
              fmt::format("the update of {} does not fit it", weights_[weight].name));
      graph_.updates.push_back({weight, index});
    }
    return std::move(graph_);
  }

 private:
  int IndexOf(const Json& json) const {
    return static_cast<int>(IntegerOf(json, 0, std::ssize(graph_.values) - 1));
  }

  int Returned(const Json& json) {
    const int index = IndexOf(json);
    graph_.values[index].last_use.reset();
    return index;
  }

  TracedCall ReadCall(const Json& json) {
    TracedCall call = CallNamedBy(json);
    call.kind = AllowedOperators().at(call.name);
    for (const auto& [name, entry] : json.at("args").get_ref<const Json::object_t&>()) {
      TracedArgument& argument = call.arguments[name];
      if (!entry.is_array()) {
        argument = ReadItem(entry, call);
        continue;
      }
      argument.kind = Kind::kList;
      for (const Json& item : entry) {
        argument.items.push_back(ReadItem(item, call));
      }
    }
    for (const Json& result : ListOf(json.at("results"))) {
      call.results.emplace_back();
      if (result.is_null()) continue;
      call.results.back() = static_cast<int>(graph_.values.size());
      graph_.values.push_back(ReadResult(result, call));
    }
    return call;
  }

  TracedArgument ReadItem(const Json& json, TracedCall& call) {
    if (json.is_null()) return {};
    if (json.is_boolean()) return {Kind::kFlag, json.get<bool>() ? 1 : 0};
    if (json.is_number_integer()) return {Kind::kInteger, IntegerOf(json)};
    if (json.is_number()) return {.kind = Kind::kNumber, .number = NumberOf(json)};
    if (json.is_string()) return {.kind = Kind::kText, .text = TextOf(json)};
    if (json.contains("float")) return {.kind = Kind::kNumber, .number = NumberOf(json["float"])};
    if (json.contains("dtype")) {
      return {Kind::kElementType, static_cast<int64_t>(TypeOf(json["dtype"]))};
    }
    if (!json.contains("value")) return {Kind::kBatchSize, MultipleOfBatch(json, call)};
    const int index = IndexOf(json["value"]);
    graph_.values[index].last_use = static_cast<int>(graph_.calls.size());
    call.operands.push_back(index);
    return {Kind::kValue, index};
  }

  TracedValue ReadResult(const Json& json, const TracedCall& call) const {
    TracedValue value = {.last_use = static_cast<int>(graph_.calls.size())};
    for (const Json& size : ListOf(json)) {
      if (!size.is_object()) {
        value.sizes.push_back(IntegerOf(size, 0, kMaxElements));
        continue;
      }
      value.sizes.push_back(MultipleOfBatch(size, call));
      if (value.batch_axis) RefuseMixing(call, "pairs samples with one another");
      value.batch_axis = static_cast<int>(value.sizes.size()) - 1;
    }
    RequireModest(value.sizes);
    return value;
  }

  static int64_t MultipleOfBatch(const Json& json, const TracedCall& call) {
    if (json.contains("batch")) return IntegerOf(json["batch"], 1, kMaxElements);
    throw ModuleError(fmt::format(
        "{} has the size or argument `{}`, which is neither fixed nor a multiple of the batch "
        "size. Keep every sample, and use masks in the place of sizes that depend on the data.",
        call.ToString(), TextOf(json.at("other"))));
  }

  const std::vector<TracedWeight>& weights_;
  TracedGraph graph_;
};

TracedProgram ProgramOf(const Json& json) {
  const int64_t version = IntegerOf(json.at("format_version"), 1);
  if (version > kProgramFormatVersion) {
    throw ModuleError(
        fmt::format("it has format {}, which is newer than this release's {}. Upgrade Tessera, or "
                    "save the module with this release's Python package.",
                    version, kProgramFormatVersion));
  }
  RequireAllowedOperators(json);
  TracedProgram program;
  ReadInputs(json, program);
  program.output_names = TextsOf(json.at("output_names"));
  program.training = GraphReader(program).Read(json.at("training"));
  program.scoring = GraphReader(program).Read(json.at("scoring"));
  const size_t outputs = program.training.outputs.size();
  Require(outputs > 0 && program.scoring.outputs.size() == outputs &&
              (program.output_names.empty() || program.output_names.size() == outputs),
          "its outputs differ in number");
  if (!program.scoring.updates.empty()) {
    throw ModuleError(fmt::format(
        "it changes its buffer {} in eval mode, so scoring would change the model. Do that only "
        "`if self.training`.",
        program.weights[program.scoring.updates.front().weight].name));
  }
  FollowSamples(program.training, /*is_training=*/true);
  FollowSamples(program.scoring, /*is_training=*/false);
  return program;
}

}  // namespace

TracedProgram ReadProgram(std::string_view json) {
  if (json.size() > kMaxProgramBytes) {
    throw ModuleError(
        fmt::format("its program takes more than {} MiB. Register large constants as persistent "
                    "buffers of finite floats, which are stored as weights.",
                    kMaxProgramBytes >> 20));
  }
  try {
    return ProgramOf(Json::parse(json));
  } catch (const Json::exception&) {
    throw DamagedProgram("it is not JSON with the fields of its format");
  }
}

}  // namespace tessera
