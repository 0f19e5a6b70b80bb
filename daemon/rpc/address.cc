#include "daemon/rpc/address.h"

#include <arpa/inet.h>

#include <charconv>
#include <stdexcept>

namespace tessera {

HostPort ParseHostPort(std::string_view text) {
  const auto malformed = [&] {
    return std::invalid_argument("\"" + std::string(text) +
                                 "\" is not an address. Write HOST:PORT, such as " +
                                 kDefaultCoordinatorAddress + " or [::1]:29700.");
  };

  std::string_view host = text.substr(0, text.find(':'));
  std::string_view rest = text.substr(host.size());
  if (text.starts_with('[')) {
    const size_t close = text.find(']');
    if (close == std::string_view::npos) throw malformed();
    host = text.substr(1, close - 1);
    rest = text.substr(close + 1);
  }
  if (host.empty() || host.find_first_of("/ \t\n?#@") != std::string_view::npos) throw malformed();
  if (rest.empty()) return {std::string(host), kDefaultCoordinatorPort};

  int port = -1;
  const char* const last = rest.data() + rest.size();
  const auto [end, error] = std::from_chars(rest.data() + 1, last, port);
  if (rest.front() != ':' || error != std::errc() || end != last || port < 0 || port > 65535) {
    throw malformed();
  }
  return {std::string(host), port};
}

std::string ToString(const HostPort& address) {
  const bool is_ipv6 = address.host.find(':') != std::string::npos;
  return (is_ipv6 ? "[" + address.host + "]" : address.host) + ":" + std::to_string(address.port);
}

bool IsLoopback(const std::string& host) {
  in_addr ipv4{};
  if (inet_pton(AF_INET, host.c_str(), &ipv4) == 1) return ntohl(ipv4.s_addr) >> 24 == 127;
  return host == "localhost" || host == "::1";
}

}  // namespace tessera
