#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace tessera {

// `parent.name`, or `name` at the top.
std::string ChildPath(std::string_view parent, std::string_view name);
// `list[index]`.
std::string ElementPath(std::string_view list, int index);

std::string LowerCase(std::string_view text);
bool IsUtf8(const std::string& text);

// These throw a SpecError for `field` unless low <= value <= high.
void CheckCount(const std::string& field, int64_t value, int64_t low, int64_t high);
void CheckNumber(const std::string& field, double value, double low, double high);

// Refuses, at any depth, what the wire format lets through and no job can mean: unknown fields and
// enum numbers, numbers that are not finite, and text that has a NUL or is overlong.
void CheckWellFormed(const google::protobuf::Message& message, const std::string& path);

}  // namespace tessera
