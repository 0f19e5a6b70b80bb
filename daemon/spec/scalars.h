#pragma once

#include <string>

namespace google::protobuf {
class FieldDescriptor;
class Message;
}  // namespace google::protobuf

namespace tessera {

// Reads `text` as the field's type, which is not a message, and sets the field or, if it is
// repeated, appends to it. Throws a SpecError for `path`.
void StoreScalar(const std::string& text, const google::protobuf::FieldDescriptor* field,
                 google::protobuf::Message& message, const std::string& path);

}  // namespace tessera
