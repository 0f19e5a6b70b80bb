#include "proto/message_json.h"

#include <google/protobuf/json/json.h>

#include <stdexcept>

namespace tessera {

std::string ToJson(const google::protobuf::Message& message, JsonLayout layout) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = layout == JsonLayout::kIndented;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;

  std::string json;
  const absl::Status status = google::protobuf::json::MessageToJsonString(message, &json, options);
  if (!status.ok()) {
    throw std::runtime_error("cannot print as JSON: " + std::string(status.message()));
  }
  if (!json.ends_with('\n')) json += '\n';
  return json;
}

}  // namespace tessera
