#include "daemon/spec/scalars.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/message.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/names.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using google::protobuf::EnumDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

static_assert(std::numeric_limits<long double>::digits >= 64, "it must hold any 64-bit integer");

// The digits, without a plus sign or the underscores that group them.
std::string PlainDigits(std::string text) {
  std::erase(text, '_');
  return text.starts_with('+') ? text.substr(1) : text;
}

template <typename Real>
Real ParseReal(const std::string& text, const std::string& path, const char* examples) {
  const std::string digits = PlainDigits(text);
  const char* const end = digits.data() + digits.size();
  Real value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error == std::errc() && stop == end && std::isfinite(value)) return value;
  throw SpecError(
      path, fmt::format("\"{}\" is not a finite number. Write one such as {}.", text, examples));
}

template <typename Integer>
Integer ParseInteger(const std::string& text, const std::string& path) {
  const auto value = ParseReal<long double>(text, path, "128, 100_000 or 1e6");
  // Elsewhere 010 is eight and 100.000 a hundred thousand, and [1,024] is a list of two.
  const bool leading_zero = text.size() > 1 && text[0] == '0' && std::isdigit(text[1]) != 0;
  if (leading_zero || text.ends_with(".000")) {
    throw SpecError(path, fmt::format("\"{}\" can be read in two ways. Write it without leading "
                                      "zeros, and group digits only as in 100_000.",
                                      text));
  }
  if (value != std::floor(value)) {
    throw SpecError(path, fmt::format("{} is not a whole number. Round it.", text));
  }
  using Limits = std::numeric_limits<Integer>;
  if (value < Limits::min() || value > Limits::max()) {
    throw SpecError(path, fmt::format("{} is out of range. Give a whole number from 0 to {}.", text,
                                      Limits::max()));
  }
  return static_cast<Integer>(value);
}

int ParseEnum(const std::string& text, const EnumDescriptor& type, const std::string& path) {
  std::vector<std::string> names;
  for (int index = 0; index < type.value_count(); ++index) {
    const int number = type.value(index)->number();
    // Only a printed job spells the unspecified value out.
    if (number == 0 && type.value(index)->name() == text) return 0;
    if (number == 0) continue;
    names.push_back(LowerCase(type.value(index)->name()));
    if (names.back() == LowerCase(text)) return number;
  }
  throw SpecError(path, fmt::format("\"{}\" is not one of {}. Did you mean \"{}\"?", text,
                                    fmt::join(names, ", "), NearestName(text, names)));
}

std::string CheckedText(const std::string& text, const std::string& path) {
  if (IsUtf8(text)) return text;
  throw SpecError(path, "the text is not valid UTF-8. Save it in that encoding.");
}

}  // namespace

bool ParseBool(const std::string& text, const std::string& path) {
  const std::string word = LowerCase(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  throw SpecError(path, fmt::format("\"{}\" is not a truth value. Write true or false.", text));
}

void StoreScalar(const std::string& text, const FieldDescriptor* field, Message& message,
                 const std::string& path) {
  const auto store = [&]<typename Value>(
                         Value value,
                         void (Reflection::*set)(Message*, const FieldDescriptor*, Value) const,
                         void (Reflection::*add)(Message*, const FieldDescriptor*, Value) const) {
    const auto method = field->is_repeated() ? add : set;
    (message.GetReflection()->*method)(&message, field, std::move(value));
  };
  constexpr char kRealExamples[] = "0.01 or 1e-3";
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return store(ParseInteger<int32_t>(text, path), &Reflection::SetInt32, &Reflection::AddInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return store(ParseInteger<int64_t>(text, path), &Reflection::SetInt64, &Reflection::AddInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return store(ParseInteger<uint32_t>(text, path), &Reflection::SetUInt32,
                   &Reflection::AddUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return store(ParseInteger<uint64_t>(text, path), &Reflection::SetUInt64,
                   &Reflection::AddUInt64);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return store(ParseReal<float>(text, path, kRealExamples), &Reflection::SetFloat,
                   &Reflection::AddFloat);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return store(ParseReal<double>(text, path, kRealExamples), &Reflection::SetDouble,
                   &Reflection::AddDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return store(ParseBool(text, path), &Reflection::SetBool, &Reflection::AddBool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return store(ParseEnum(text, *field->enum_type(), path), &Reflection::SetEnumValue,
                   &Reflection::AddEnumValue);
    case FieldDescriptor::CPPTYPE_STRING:
      return store(CheckedText(text, path), &Reflection::SetString, &Reflection::AddString);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      throw std::logic_error(path + " is not a scalar");
  }
}

}  // namespace tessera
