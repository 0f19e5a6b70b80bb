#include "daemon/spec/field_checks.h"

#include <fmt/format.h>
#include <google/protobuf/message.h>
#include <google/protobuf/unknown_field_set.h>
#include <utf8_range.h>

#include <cctype>
#include <cmath>
#include <vector>

#include "daemon/spec/job_limits.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// `index` is ignored unless the field is repeated.
void CheckValue(const Message& message, const FieldDescriptor* field, int index,
                const std::string& path) {
  const Reflection& reflection = *message.GetReflection();
  const bool repeated = field->is_repeated();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      CheckWellFormed(repeated ? reflection.GetRepeatedMessage(message, field, index)
                               : reflection.GetMessage(message, field),
                      path);
      break;
    case FieldDescriptor::CPPTYPE_ENUM: {
      const int number = repeated ? reflection.GetRepeatedEnumValue(message, field, index)
                                  : reflection.GetEnumValue(message, field);
      if (field->enum_type()->FindValueByNumber(number) == nullptr) {
        throw SpecError(path, fmt::format("{} is not a value that this version knows. Use one of "
                                          "the named values, or upgrade Tessera.",
                                          number));
      }
      break;
    }
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      const double number = repeated ? reflection.GetRepeatedDouble(message, field, index)
                                     : reflection.GetDouble(message, field);
      if (!std::isfinite(number)) {
        throw SpecError(path, fmt::format("{} is not finite. Give an ordinary number.", number));
      }
      break;
    }
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = repeated ? reflection.GetRepeatedString(message, field, index)
                                        : reflection.GetString(message, field);
      if (text.find('\0') != std::string::npos) {
        throw SpecError(path, "the text holds a NUL character. Remove it.");
      }
      if (text.size() > kMaxJobTextBytes) {
        throw SpecError(path, fmt::format("it is {} bytes long. Use at most {}.", text.size(),
                                          kMaxJobTextBytes));
      }
      break;
    }
    default:
      break;
  }
}

}  // namespace

std::string ChildPath(std::string_view parent, std::string_view name) {
  return parent.empty() ? std::string(name) : fmt::format("{}.{}", parent, name);
}

std::string ElementPath(std::string_view list, int index) {
  return fmt::format("{}[{}]", list, index);
}

std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

bool IsUtf8(const std::string& text) {
  return utf8_range_IsValid(text.data(), text.size());
}

void CheckCount(const std::string& field, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return;
  // Protobuf cannot tell 0 from a field that was left out.
  const std::string cause =
      value == 0 ? "it is missing or 0" : fmt::format("{} is out of range", value);
  throw SpecError(field, fmt::format("{}. Give a whole number from {} to {}.", cause, low, high));
}

void CheckNumber(const std::string& field, double value, double low, double high) {
  if (value >= low && value <= high) return;
  throw SpecError(
      field, fmt::format("{} is out of range. Give a number from {} to {}.", value, low, high));
}

void CheckWellFormed(const Message& message, const std::string& path) {
  const Reflection& reflection = *message.GetReflection();
  const google::protobuf::UnknownFieldSet& unknown = reflection.GetUnknownFields(message);
  if (!unknown.empty()) {
    throw SpecError(path, fmt::format("field number {} is not one that this version knows. Leave "
                                      "it out, or upgrade Tessera.",
                                      unknown.field(0).number()));
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const std::string field_path = ChildPath(path, field->name());
    if (!field->is_repeated()) {
      CheckValue(message, field, 0, field_path);
      continue;
    }
    for (int index = 0; index < reflection.FieldSize(message, field); ++index) {
      CheckValue(message, field, index, ElementPath(field_path, index));
    }
  }
}

}  // namespace tessera
