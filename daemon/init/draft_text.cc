#include "daemon/init/draft_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/spec/field_checks.h"

namespace tessera {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr size_t kLineWidth = 100;
constexpr int kSingular = -1;

std::string WithoutControls(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    escaped += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string{letter};
  }
  return escaped;
}

// Whether every YAML reader takes it for this very text, also between brackets.
bool IsPlain(const std::string& text) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"null", "true", "false", "yes", "no", "on", "off"});
  const auto is_harmless = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_./-").find(letter) != std::string::npos;
  };
  if (text.empty() || !std::ranges::all_of(text, is_harmless)) return false;
  const bool starts_well = std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '/';
  return starts_well && std::ranges::count(kWords, LowerCase(text)) == 0;
}

std::string StringText(const std::string& text) {
  if (IsPlain(text)) return text;
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return '"' + WithoutControls(escaped) + '"';
}

// As in 100_000.
std::string CountText(int64_t count) {
  std::string digits = std::to_string(count);
  if (count < 10'000) return digits;
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) {
    digits.insert(place, "_");
  }
  return digits;
}

std::vector<const FieldDescriptor*> FieldsOf(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

std::string FieldText(const Message& message, const FieldDescriptor* field);

std::string MessageText(const Message& message) {
  const std::vector<const FieldDescriptor*> fields = FieldsOf(message);
  std::vector<std::string> entries;
  for (const FieldDescriptor* field : fields) {
    const std::string value = FieldText(message, field);
    // A bare `hash` is short for {hash: {}}.
    if (value == "{}" && field->real_containing_oneof() != nullptr && fields.size() == 1) {
      return std::string(field->name());
    }
    entries.push_back(fmt::format("{}: {}", field->name(), value));
  }
  return fmt::format("{{{}}}", fmt::join(entries, ", "));
}

std::string ValueText(const Message& message, const FieldDescriptor* field, int index) {
  const Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto singular, auto repeated) {
    return index == kSingular ? (reflection.*singular)(message, field)
                              : (reflection.*repeated)(message, field, index);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return CountText(get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32));
    case FieldDescriptor::CPPTYPE_INT64:
      return CountText(get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return fmt::format("{}", get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble));
    case FieldDescriptor::CPPTYPE_BOOL:
      return get(&Reflection::GetBool, &Reflection::GetRepeatedBool) ? "true" : "false";
    case FieldDescriptor::CPPTYPE_ENUM:
      return LowerCase(get(&Reflection::GetEnum, &Reflection::GetRepeatedEnum)->name());
    case FieldDescriptor::CPPTYPE_STRING:
      return StringText(get(&Reflection::GetString, &Reflection::GetRepeatedString));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return MessageText(index == kSingular ? reflection.GetMessage(message, field)
                                            : reflection.GetRepeatedMessage(message, field, index));
    default:
      throw std::logic_error(fmt::format("no draft sets {}", field->full_name()));
  }
}

std::string FieldText(const Message& message, const FieldDescriptor* field) {
  if (!field->is_repeated()) return ValueText(message, field, kSingular);
  std::vector<std::string> values(message.GetReflection()->FieldSize(message, field));
  for (int index = 0; index < std::ssize(values); ++index) {
    values[index] = ValueText(message, field, index);
  }
  return fmt::format("[{}]", fmt::join(values, ", "));
}

// Breaks the text at spaces. `first` begins the first line, and `later` the others.
std::string CommentLines(const std::string& comment, const std::string& first,
                         const std::string& later) {
  const std::string text = WithoutControls(comment);
  std::string lines;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string& start = lines.empty() ? first : later;
    const size_t room = kLineWidth - start.size();
    const size_t end = rest.size() <= room ? rest.size() : rest.rfind(' ', room);
    lines += fmt::format("{}{}\n", start, rest.substr(0, end));
    rest.remove_prefix(end >= rest.size() ? rest.size() : end + 1);
  }
  return lines;
}

class DraftWriter {
 public:
  explicit DraftWriter(const JobDraft& draft) : draft_(draft) {}

  std::string Write() && {
    Comment("", "");
    if (!draft_.left_out.empty()) text_ += "#\n# Left out (--keep COLUMN uses one all the same):\n";
    for (const std::string& line : draft_.left_out) {
      text_ += CommentLines(line, "#   ", "#     ");
    }
    const v1::JobSpec& job = draft_.job;
    for (const FieldDescriptor* field : FieldsOf(job)) {
      text_ += '\n';
      Section(field);
    }
    return std::move(text_);
  }

 private:
  void Comment(const std::string& path, const std::string& indent) {
    const auto comment = draft_.comments.find(path);
    if (comment == draft_.comments.end()) return;
    text_ += CommentLines(comment->second, indent + "# ", indent + "# ");
  }

  void Section(const FieldDescriptor* field) {
    const v1::JobSpec& job = draft_.job;
    const Reflection& reflection = *v1::JobSpec::GetReflection();
    const std::string name(field->name());
    Comment(name, "");
    text_ += name + ":\n";
    if (!field->is_repeated()) return Block(reflection.GetMessage(job, field), name, "  ");
    for (int index = 0; index < reflection.FieldSize(job, field); ++index) {
      Comment(ElementPath(name, index), "  ");
      Block(reflection.GetRepeatedMessage(job, field, index), ElementPath(name, index), "  - ");
    }
  }

  // A field on each line. `start` begins the first.
  void Block(const Message& message, const std::string& path, std::string start) {
    const std::string indent(start.size(), ' ');
    for (const FieldDescriptor* field : FieldsOf(message)) {
      Comment(ChildPath(path, field->name()), indent);
      text_ += fmt::format("{}{}: {}\n", start, field->name(), FieldText(message, field));
      start = indent;
    }
  }

  const JobDraft& draft_;
  std::string text_;
};

}  // namespace

std::string DraftText(const JobDraft& draft) {
  return DraftWriter(draft).Write();
}

}  // namespace tessera
