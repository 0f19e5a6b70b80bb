#pragma once

#include <string>

namespace google::protobuf {
class FieldDescriptor;
class Message;
}  // namespace google::protobuf

namespace tessera {

// True, yes or on, and their opposites, in any case. Throws a SpecError for `path`.
bool ParseBool(const std::string& text, const std::string& path);

// Reads `text` as the field's type, which is not a message, and sets the field or, if it is
// repeated, appends to it. Throws a SpecError for `path`.
void StoreScalar(const std::string& text, const google::protobuf::FieldDescriptor* field,
                 google::protobuf::Message& message, const std::string& path);

}  // namespace tessera
