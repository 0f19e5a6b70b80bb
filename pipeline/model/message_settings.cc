#include "pipeline/model/message_settings.h"

#include <fmt/format.h>
#include <google/protobuf/message.h>
#include <google/protobuf/reflection.h>

#include <algorithm>
#include <cctype>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

namespace tessera {
namespace {

using google::protobuf::EnumValueDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr int64_t kLargestExactCount = int64_t{1} << 53;

std::vector<const FieldDescriptor*> FieldsOf(const Message& message, FieldNames except) {
  std::vector<const FieldDescriptor*> fields;
  for (int index = 0; index < message.GetDescriptor()->field_count(); ++index) {
    const FieldDescriptor* field = message.GetDescriptor()->field(index);
    if (std::ranges::count(except, std::string_view(field->name())) == 0) fields.push_back(field);
  }
  return fields;
}

[[noreturn]] void RefuseField(const FieldDescriptor* field) {
  throw std::logic_error(std::string(field->full_name()) + " cannot be a module's setting");
}

std::string NameOf(const EnumValueDescriptor* value) {
  std::string name(value->name());
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return name;
}

// The first value of an enum stands for none.
const EnumValueDescriptor* EnumValueOf(const FieldDescriptor* field, const std::string& name) {
  for (int index = 1; index < field->enum_type()->value_count(); ++index) {
    if (NameOf(field->enum_type()->value(index)) == name) return field->enum_type()->value(index);
  }
  throw ModuleError(fmt::format("the {} {:?} is unknown", std::string(field->name()), name));
}

template <typename T>
std::vector<T> ListOf(const Message& message, const FieldDescriptor* field) {
  const auto items = message.GetReflection()->GetRepeatedFieldRef<T>(message, field);
  std::vector<T> list;
  list.reserve(items.size());
  for (int index = 0; index < items.size(); ++index) {
    list.push_back(items.Get(index));
  }
  return list;
}

ModuleConfig::Value ValueOf(const Message& message, const FieldDescriptor* field) {
  const Reflection& reflection = *message.GetReflection();
  const FieldDescriptor::CppType type = field->cpp_type();
  if (field->is_repeated()) {
    if (type == FieldDescriptor::CPPTYPE_DOUBLE) return ListOf<double>(message, field);
    if (type == FieldDescriptor::CPPTYPE_STRING) return ListOf<std::string>(message, field);
    RefuseField(field);
  }
  switch (type) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_INT32:
      return static_cast<double>(reflection.GetInt32(message, field));
    case FieldDescriptor::CPPTYPE_INT64:
      return static_cast<double>(reflection.GetInt64(message, field));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_STRING:
      return reflection.GetString(message, field);
    case FieldDescriptor::CPPTYPE_ENUM:
      return NameOf(reflection.GetEnum(message, field));
    default:
      RefuseField(field);
  }
}

void LoadList(const ModuleConfig& config, const FieldDescriptor* field, Message& message) {
  const Reflection& reflection = *message.GetReflection();
  const std::string key(field->name());
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
    for (const double number : config.Numbers(key)) {
      reflection.AddDouble(&message, field, number);
    }
    return;
  }
  for (const std::string& text : config.Texts(key)) {
    reflection.AddString(&message, field, text);
  }
}

void LoadSingle(const ModuleConfig& config, const FieldDescriptor* field, Message& message) {
  using Int32 = std::numeric_limits<int32_t>;
  using Double = std::numeric_limits<double>;
  const Reflection& reflection = *message.GetReflection();
  const std::string key(field->name());
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.SetBool(&message, field, config.Flag(key));
    case FieldDescriptor::CPPTYPE_INT32:
      return reflection.SetInt32(
          &message, field, static_cast<int32_t>(config.Count(key, Int32::min(), Int32::max())));
    case FieldDescriptor::CPPTYPE_INT64:
      return reflection.SetInt64(&message, field,
                                 config.Count(key, -kLargestExactCount, kLargestExactCount));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection.SetDouble(&message, field,
                                  config.Number(key, Double::lowest(), Double::max()));
    case FieldDescriptor::CPPTYPE_STRING:
      return reflection.SetString(&message, field, config.Text(key));
    case FieldDescriptor::CPPTYPE_ENUM:
      return reflection.SetEnum(&message, field, EnumValueOf(field, config.Text(key)));
    default:
      RefuseField(field);
  }
}

}  // namespace

void SaveSettings(const Message& message, FieldNames except, ModuleConfig& config) {
  for (const FieldDescriptor* field : FieldsOf(message, except)) {
    const bool may_be_absent =
        field->has_presence() || field->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
    if (may_be_absent && !field->is_repeated() &&
        !message.GetReflection()->HasField(message, field)) {
      continue;
    }
    config.Set(std::string(field->name()), ValueOf(message, field));
  }
}

void LoadSettings(const ModuleConfig& config, FieldNames except, Message& message) {
  for (const FieldDescriptor* field : FieldsOf(message, except)) {
    if (field->is_repeated()) {
      LoadList(config, field, message);
    } else if (config.Has(std::string(field->name())) || field->enum_type() != nullptr) {
      LoadSingle(config, field, message);
    }
  }
}

}  // namespace tessera
