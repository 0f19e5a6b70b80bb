#include "proto/message_text.h"

#include <fmt/format.h>
#include <utf8_validity.h>

namespace tessera {

std::string ToMessageText(std::string_view text, size_t max_bytes) {
  std::string safe;
  while (!text.empty() && safe.size() < max_bytes) {
    const size_t valid = utf8_range::SpanStructurallyValid(text.substr(0, max_bytes - safe.size()));
    if (valid > 0) {
      safe += text.substr(0, valid);
      text.remove_prefix(valid);
    } else if (utf8_range::SpanStructurallyValid(text.substr(0, 4)) > 0) {
      break;  // A whole character, which does not fit.
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return text.empty() ? safe : safe + "...";
}

}  // namespace tessera
