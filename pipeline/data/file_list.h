#pragma once

#include <string>
#include <vector>

namespace tessera {

// The files that a file, folder or glob stands for, sorted by path. Folders are searched at every
// depth. Folders and globs leave out names that start with "." or "_". Throws std::runtime_error if
// there is no file.
std::vector<std::string> ListFiles(const std::string& entry);

}  // namespace tessera
