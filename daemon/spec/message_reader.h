#pragma once

#include <string>
#include <utility>

#include "daemon/spec/source_map.h"

namespace YAML {  // NOLINT(readability-identifier-naming): yaml-cpp's name.
class Node;
}

namespace google::protobuf {
class Descriptor;
class FieldDescriptor;
class Message;
}  // namespace google::protobuf

namespace tessera {

// Throws a SpecError with the nearest valid name if the message at `path` has no such field.
const google::protobuf::FieldDescriptor* FieldNamed(const google::protobuf::Descriptor& type,
                                                    const std::string& name,
                                                    const std::string& path);

// Fills any Protobuf message from YAML by reflection. It records each field's place before it reads
// the field, so `sources` can locate the SpecErrors that it throws.
class MessageReader {
 public:
  enum class Lines { kCounted, kIgnored };

  // `origin` is the file's name, or whatever else the YAML came from.
  MessageReader(std::string origin, Lines lines, SourceMap& sources)
      : origin_(std::move(origin)), lines_(lines), sources_(sources) {}

  void ReadMessage(const YAML::Node& node, google::protobuf::Message& message,
                   const std::string& path);

  // Reads the whole of a field, which must be unset.
  void ReadField(const YAML::Node& node, const google::protobuf::FieldDescriptor* field,
                 google::protobuf::Message& message, const std::string& path);

  // Reads one value: it sets a singular field, and appends to a repeated one.
  void ReadValue(const YAML::Node& node, const google::protobuf::FieldDescriptor* field,
                 google::protobuf::Message& message, const std::string& path);

 private:
  struct Entries;

  void Record(const std::string& path, const YAML::Node& node);
  void Count(const YAML::Node& node, const std::string& path);
  void CollectEntries(const YAML::Node& mapping, const std::string& path, Entries& entries);
  void ReadMap(const YAML::Node& node, const google::protobuf::FieldDescriptor* field,
               google::protobuf::Message& message, const std::string& path);

  std::string origin_;
  Lines lines_;
  SourceMap& sources_;
  // Aliases let a small file stand for a huge one.
  int values_ = 0;
  size_t text_bytes_ = 0;
};

}  // namespace tessera
