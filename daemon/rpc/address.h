#pragma once

#include <string>
#include <string_view>

namespace tessera {

inline constexpr int kDefaultCoordinatorPort = 29700;
inline constexpr char kDefaultCoordinatorAddress[] = "127.0.0.1:29700";

struct HostPort {
  std::string host;  // A name or an IP address, without brackets.
  int port = 0;
};

// Reads HOST:PORT or [IPV6]:PORT; a host alone has the default port. Throws std::invalid_argument.
HostPort ParseHostPort(std::string_view text);

std::string ToString(const HostPort& address);

// Whether only this machine can reach `host`.
bool IsLoopback(const std::string& host);

}  // namespace tessera
