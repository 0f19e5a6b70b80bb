#include "daemon/spec/override.h"

#include <fmt/format.h>
#include <google/protobuf/message.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <optional>
#include <string_view>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/message_reader.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr char kOrigin[] = "--set";

// One part of a path, such as `embedding` or `features[1]`.
struct Step {
  const FieldDescriptor* field = nullptr;
  std::optional<int> index;
  std::string path;  // From the root to here.
};

Step ParseStep(std::string_view text, const Message& message, const std::string& parent) {
  const size_t bracket = text.find('[');
  const std::string name(text.substr(0, bracket));
  Step step = {.field = FieldNamed(*message.GetDescriptor(), name, parent),
               .path = ChildPath(parent, name)};
  if (bracket == std::string_view::npos) return step;

  if (!step.field->is_repeated() || step.field->is_map()) {
    throw SpecError(step.path, "it is not a list. Remove the index.");
  }
  const int size = message.GetReflection()->FieldSize(message, step.field);
  int index = -1;
  const char* const end = text.data() + text.size();
  const char* const stop = std::from_chars(text.data() + bracket + 1, end, index).ptr;
  if (std::string_view(stop, end) != "]" || index < 0 || index > size) {
    throw SpecError(
        ChildPath(parent, text),
        fmt::format("the list has no such entry. Count from [0]; [{}] adds one.", size));
  }
  step.index = index;
  step.path = ElementPath(step.path, index);
  return step;
}

Message& Descend(const Step& step, Message& message) {
  const Reflection& reflection = *message.GetReflection();
  if (step.field->message_type() == nullptr || step.field->is_map()) {
    throw SpecError(step.path, "it has no fields of its own. Set it as a whole.");
  }
  if (!step.field->is_repeated()) return *reflection.MutableMessage(&message, step.field);
  if (!step.index) {
    throw SpecError(step.path, fmt::format("it is a list. Name an entry, as in {}[0].", step.path));
  }
  if (*step.index == reflection.FieldSize(message, step.field)) {
    return *reflection.AddMessage(&message, step.field);
  }
  return *reflection.MutableRepeatedMessage(&message, step.field, *step.index);
}

YAML::Node ParseValue(const std::string& text, const Step& step) {
  if (text.empty()) {
    throw SpecError(step.path, "the value is missing. Give one, or null to clear the field.");
  }
  // Text is taken as it is, since a name or a glob may hold characters that YAML reserves.
  const bool wants_list = step.field->is_repeated() && !step.index;
  const bool is_yaml = text == "null" || text.starts_with('"') || text.starts_with('\'') ||
                       (wants_list && text.starts_with('['));
  if (step.field->type() == FieldDescriptor::TYPE_STRING && !is_yaml) return YAML::Node(text);
  try {
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    throw SpecError(step.path, fmt::format("the value is not valid YAML: {}. Check its brackets "
                                           "and quotes.",
                                           error.msg));
  }
}

void Assign(const Step& step, const YAML::Node& value, Message& message, SourceMap& sources) {
  const Reflection& reflection = *message.GetReflection();
  MessageReader reader(kOrigin, MessageReader::Lines::kIgnored, sources);
  sources.Record(step.path, kOrigin);
  if (!step.index) {
    reflection.ClearField(&message, step.field);
    const bool clears_message = value.IsNull() && step.field->message_type() != nullptr;
    if (!clears_message) reader.ReadField(value, step.field, message, step.path);
    return;
  }
  const int old_size = reflection.FieldSize(message, step.field);
  reader.ReadValue(value, step.field, message, step.path);
  if (*step.index < old_size) {
    reflection.SwapElements(&message, step.field, *step.index, old_size);
    reflection.RemoveLast(&message, step.field);
  }
}

}  // namespace

void ApplyOverride(const std::string& assignment, Message& root, SourceMap& sources) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw JobFileError(fmt::format("{}: \"{}\" is not FIELD=VALUE. Write it like train.epochs=3.",
                                   kOrigin, assignment));
  }
  try {
    std::string_view rest = std::string_view(assignment).substr(0, equals);
    Message* message = &root;
    std::string path;
    for (size_t dot = rest.find('.'); dot != std::string_view::npos; dot = rest.find('.')) {
      const Step step = ParseStep(rest.substr(0, dot), *message, path);
      message = &Descend(step, *message);
      path = step.path;
      rest.remove_prefix(dot + 1);
    }
    const Step last = ParseStep(rest, *message, path);
    Assign(last, ParseValue(assignment.substr(equals + 1), last), *message, sources);
  } catch (const SpecError& error) {
    throw JobFileError(fmt::format("{}: {}: {}", kOrigin, error.field(), error.what()));
  }
}

}  // namespace tessera
