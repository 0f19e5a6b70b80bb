#pragma once

#include <string>
#include <string_view>

namespace tessera {

// Makes an error text safe to send. A string field that is not UTF-8 makes its whole message
// unreadable, so stray bytes become \xNN; and past about `max_bytes` the text is cut short.
std::string ToMessageText(std::string_view text, size_t max_bytes);

}  // namespace tessera
