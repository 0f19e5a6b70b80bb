#pragma once

#include <string>

#include "daemon/spec/source_map.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace tessera {

// Carries out one `--set`, such as `train.epochs=3` or `features[1].embedding={rows: 9, dim: 4}`.
// The value is YAML and replaces the whole field; `null` clears it. An index one past a list's end
// appends. Throws JobFileError.
void ApplyOverride(const std::string& assignment, google::protobuf::Message& root,
                   SourceMap& sources);

}  // namespace tessera
