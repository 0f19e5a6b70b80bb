#pragma once

#include <yaml-cpp/yaml.h>

#include <string>

namespace tessera {

// Reads a file that holds one YAML or JSON mapping, in UTF-8 or marked UTF-16, with any kind of
// line ending. Throws JobFileError.
YAML::Node LoadYamlDocument(const std::string& path);

}  // namespace tessera
