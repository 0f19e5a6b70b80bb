#include "pipeline/data/token.h"

#include <xxhash.h>

#include <array>
#include <bit>
#include <charconv>

namespace tessera {
namespace {

bool IsInteger(std::string_view text) {
  if (text.starts_with('-')) {
    text.remove_prefix(1);
  }
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

std::string_view WithoutPointZero(std::string_view text) {
  if (text.ends_with(".0") && IsInteger(text.substr(0, text.size() - 2))) {
    text.remove_suffix(2);
  }
  return text;
}

int64_t TokenOf(std::string_view text) {
  text = WithoutPointZero(text);
  return static_cast<int64_t>(XXH3_64bits(text.data(), text.size()));
}

int64_t TokenOf(int64_t number) {
  std::array<char, 24> text;
  const char* end = std::to_chars(text.begin(), text.end(), number).ptr;
  return TokenOf(std::string_view(text.data(), end));
}

int64_t CombineTokens(std::span<const int64_t> tokens) {
  static_assert(std::endian::native == std::endian::little);
  return static_cast<int64_t>(XXH3_64bits(tokens.data(), tokens.size_bytes()));
}

}  // namespace tessera
