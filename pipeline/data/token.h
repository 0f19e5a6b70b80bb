#pragma once

// An id's token is XXH3-64 of its text, less a whole number's trailing ".0". An int64_t holds the
// bits.

#include <cstdint>
#include <span>
#include <string_view>

namespace tessera {

std::string_view WithoutPointZero(std::string_view text);

int64_t TokenOf(std::string_view text);
// Of the number in decimal.
int64_t TokenOf(int64_t number);
// Of a combination: XXH3-64 of the tokens, as 8 little-endian bytes each.
int64_t CombineTokens(std::span<const int64_t> tokens);

inline int64_t RowOfToken(int64_t token, int64_t rows) {
  return static_cast<int64_t>(static_cast<uint64_t>(token) % static_cast<uint64_t>(rows));
}

}  // namespace tessera
