#pragma once

// A part of the job as a module's settings, under the names that the job file gives them.

#include <initializer_list>
#include <string_view>

#include "serializer/module_config.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace tessera {

using FieldNames = std::initializer_list<std::string_view>;

// Leaves out empty text and optional fields that are not set. A field that is a message is not a
// setting, and must be among `except`.
void SaveSettings(const google::protobuf::Message& message, FieldNames except,
                  ModuleConfig& config);

// Fields that `config` lacks stay as they are, but an enum must have a value. Throws ModuleError.
void LoadSettings(const ModuleConfig& config, FieldNames except,
                  google::protobuf::Message& message);

}  // namespace tessera
