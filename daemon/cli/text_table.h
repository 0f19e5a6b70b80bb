#pragma once

#include <string>
#include <vector>

namespace tessera {

using TextRow = std::vector<std::string>;

// Lines with the cells made printable and aligned. No row is longer than the first.
std::string TextTable(std::vector<TextRow> rows);

}  // namespace tessera
