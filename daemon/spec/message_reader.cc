#include "daemon/spec/message_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/message.h>
#include <yaml-cpp/yaml.h>

#include <set>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/job_limits.h"
#include "daemon/spec/names.h"
#include "daemon/spec/scalars.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::OneofDescriptor;
using google::protobuf::Reflection;

constexpr int kMaxMerges = 100;

std::vector<std::string> FieldNames(const Descriptor& type) {
  std::vector<std::string> names;
  names.reserve(type.field_count());
  for (int index = 0; index < type.field_count(); ++index) {
    names.emplace_back(type.field(index)->name());
  }
  return names;
}

std::string Describe(const YAML::Node& node) {
  if (node.IsScalar()) return fmt::format("\"{}\"", node.Scalar().substr(0, 60));
  if (node.IsSequence()) return "a list";
  return node.IsMap() ? "a mapping" : "nothing";
}

std::string HowToWrite(const Descriptor& type) {
  if (type.field_count() == 0) return "It takes no settings, so write {} or its name alone.";
  return fmt::format("Write {{name: value, ...}}, with names from: {}.",
                     fmt::join(FieldNames(type), ", "));
}

// Whether the message is a choice among others, as a transform or an optimizer is.
bool IsChoice(const Descriptor& type) {
  return type.real_oneof_decl_count() == 1 &&
         type.oneof_decl(0)->field_count() == type.field_count();
}

// Whether the field holds punctuation, which YAML may have taken for its own.
bool IsMark(const FieldDescriptor& field) {
  return field.name() == "separator" || field.name() == "delimiter" || field.name() == "decimal";
}

// Whether the message turns something on by being there, with or without settings.
bool IsSwitch(const FieldDescriptor& field) {
  return field.full_name() == "tessera.v1.EmbeddingSpec.keyed" ||
         field.full_name() == "tessera.v1.TrainSpec.early_stopping";
}

// `node` is no mapping.
void ReadSwitch(const YAML::Node& node, const FieldDescriptor* field, Message& message,
                const std::string& path) {
  if (!node.IsScalar()) {
    throw SpecError(path, fmt::format("expected true, false or its settings, but found {}. {}",
                                      Describe(node), HowToWrite(*field->message_type())));
  }
  if (ParseBool(node.Scalar(), path)) message.GetReflection()->MutableMessage(&message, field);
}

}  // namespace

const FieldDescriptor* FieldNamed(const Descriptor& type, const std::string& name,
                                  const std::string& path) {
  if (const FieldDescriptor* field = type.FindFieldByName(name)) return field;
  const std::vector<std::string> names = FieldNames(type);
  std::string remedy;
  if (names.empty()) {
    remedy = HowToWrite(type);
  } else if (!name.empty() && name.find_first_not_of("0123456789") == std::string::npos) {
    remedy = "A comma ends a value, so write numbers as in 100_000 and 0.5.";
  } else if (name.find_first_of(":=") != std::string::npos) {
    remedy = "Put a colon and a space between a name and its value.";
  } else {
    remedy = fmt::format("Did you mean \"{}\"? The fields here are {}.", NearestName(name, names),
                         fmt::join(names, ", "));
  }
  throw SpecError(ChildPath(path, name), "unknown field. " + remedy);
}

// A mapping's keys and values, with those of the mappings that it merges by `<<`.
struct MessageReader::Entries {
  std::vector<std::pair<YAML::Node, YAML::Node>> pairs;
  std::set<std::string> keys;
  int merges = 0;
};

void MessageReader::Record(const std::string& path, const YAML::Node& node) {
  const bool has_line = lines_ == Lines::kCounted;
  sources_.Record(path, has_line ? fmt::format("{}:{}", origin_, node.Mark().line + 1) : origin_);
}

void MessageReader::Count(const YAML::Node& node, const std::string& path) {
  if (node.IsScalar()) text_bytes_ += node.Scalar().size();
  if (++values_ <= kMaxJobValues && text_bytes_ <= kMaxJobBytes) return;
  throw SpecError(path, fmt::format("with its aliases written out, the job has over {} values or "
                                    "{} MiB. Use ranges, globs and fewer aliases.",
                                    kMaxJobValues, kMaxJobBytes >> 20));
}

void MessageReader::CollectEntries(const YAML::Node& mapping, const std::string& path,
                                   Entries& entries) {
  std::set<std::string> own_keys;
  std::vector<YAML::Node> merged;
  for (const auto& entry : mapping) {
    if (!entry.first.IsScalar()) {
      Record(path, entry.first);
      throw SpecError(path, fmt::format("expected a field's name, but found {}. Write name: value.",
                                        Describe(entry.first)));
    }
    const std::string& key = entry.first.Scalar();
    if (!own_keys.insert(key).second) {
      Record(ChildPath(path, key), entry.first);
      throw SpecError(ChildPath(path, key), "it is given twice. Keep one of the two.");
    }
    if (key != "<<") {
      if (entries.keys.insert(key).second) entries.pairs.emplace_back(entry.first, entry.second);
    } else if (entry.second.IsSequence()) {
      for (const auto& element : entry.second)
        merged.push_back(element);
    } else {
      merged.push_back(entry.second);
    }
  }
  for (const YAML::Node& other : merged) {
    if (!other.IsMap() || ++entries.merges > kMaxMerges) {
      throw SpecError(path,
                      "<< must merge other mappings, and not in a circle. Write the fields out.");
    }
    Count(other, path);
    CollectEntries(other, path, entries);
  }
}

void MessageReader::ReadMessage(const YAML::Node& node, Message& message, const std::string& path) {
  const Descriptor& type = *message.GetDescriptor();
  const Reflection& reflection = *message.GetReflection();
  if (node.IsNull()) return;
  if (node.IsScalar() && IsChoice(type)) {
    const FieldDescriptor* choice = FieldNamed(type, node.Scalar(), path);
    ReadValue(YAML::Node(), choice, message, ChildPath(path, choice->name()));
    return;
  }
  if (!node.IsMap()) {
    throw SpecError(path, fmt::format("expected a mapping, but found {}. {}", Describe(node),
                                      HowToWrite(type)));
  }
  Entries entries;
  CollectEntries(node, path, entries);
  for (const auto& [key, value] : entries.pairs) {
    const std::string field_path = ChildPath(path, key.Scalar());
    Record(field_path, key);
    const FieldDescriptor* field = FieldNamed(type, key.Scalar(), path);
    const OneofDescriptor* oneof = field->real_containing_oneof();
    if (oneof != nullptr && reflection.HasOneof(message, oneof)) {
      throw SpecError(field_path,
                      fmt::format("it excludes \"{}\", which is also given. Keep one of the two.",
                                  reflection.GetOneofFieldDescriptor(message, oneof)->name()));
    }
    ReadField(value, field, message, field_path);
  }
}

void MessageReader::ReadField(const YAML::Node& node, const FieldDescriptor* field,
                              Message& message, const std::string& path) {
  // TorchRec's users know None as the interval that means never.
  if (node.IsNull() && field->full_name() == "tessera.v1.ParallelSpec.sync_interval_batches") {
    message.GetReflection()->SetInt64(&message, field, 0);
    return;
  }
  if (node.IsNull() && IsMark(*field) && lines_ == Lines::kCounted) {
    throw SpecError(path,
                    R"(it is blank. Put the mark in quotes, as in "," or "#", or remove it.)");
  }
  // As in Protobuf's JSON, null is the default. But `sgd:` alone chooses that optimizer.
  if (node.IsNull() && (field->is_repeated() || field->message_type() == nullptr)) return;
  if (field->is_map()) {
    ReadMap(node, field, message, path);
  } else if (!field->is_repeated()) {
    ReadValue(node, field, message, path);
  } else if (!node.IsSequence()) {
    ReadValue(node, field, message, ElementPath(path, 0));
  } else {
    int index = 0;
    for (const YAML::Node& element : node) {
      const std::string element_path = ElementPath(path, index++);
      Record(element_path, element);
      ReadValue(element, field, message, element_path);
    }
  }
}

void MessageReader::ReadMap(const YAML::Node& node, const FieldDescriptor* field, Message& message,
                            const std::string& path) {
  if (!node.IsMap()) {
    throw SpecError(path, fmt::format("expected a mapping, but found {}. Write {{key: value}}.",
                                      Describe(node)));
  }
  Entries entries;
  CollectEntries(node, path, entries);
  for (const auto& [key, value] : entries.pairs) {
    const std::string entry_path = ChildPath(path, key.Scalar());
    Record(entry_path, key);
    Message& entry = *message.GetReflection()->AddMessage(&message, field);
    ReadValue(key, field->message_type()->map_key(), entry, entry_path);
    ReadValue(value, field->message_type()->map_value(), entry, entry_path);
  }
}

void MessageReader::ReadValue(const YAML::Node& node, const FieldDescriptor* field,
                              Message& message, const std::string& path) {
  Count(node, path);
  if (IsSwitch(*field) && !node.IsMap()) {
    ReadSwitch(node, field, message, path);
  } else if (field->message_type() != nullptr) {
    const Reflection& reflection = *message.GetReflection();
    Message* part = field->is_repeated() ? reflection.AddMessage(&message, field)
                                         : reflection.MutableMessage(&message, field);
    ReadMessage(node, *part, path);
  } else if (node.IsScalar()) {
    StoreScalar(node.Scalar(), field, message, path);
  } else {
    throw SpecError(path, fmt::format("expected one value, but found {}. Give one; text that looks "
                                      "like something else needs quotes.",
                                      Describe(node)));
  }
}

}  // namespace tessera
