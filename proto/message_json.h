#pragma once

#include <string>

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace tessera {

enum class JsonLayout { kIndented, kOneLine };

// The JSON of `job.json` and `--json`, ending in a newline. Fields keep their snake_case names and
// are printed at their default values too; a 64-bit integer is a number if a double holds it.
std::string ToJson(const google::protobuf::Message& message,
                   JsonLayout layout = JsonLayout::kIndented);

}  // namespace tessera
