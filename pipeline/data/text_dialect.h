#pragma once

#include <cstdint>
#include <string_view>

namespace tessera {

// How a text file is written.
struct TextDialect {
  char delimiter = ',';
  int64_t first_byte = 0;  // Past the byte order mark.
};

// `start` is the file's first bytes. Throws std::runtime_error, with the remedy, for a file that is
// not UTF-8 text separated by commas or tabs.
TextDialect DetectDialect(std::string_view path, std::string_view start);

}  // namespace tessera
