#pragma once

#include <string>

namespace tessera {

// The name of the interface that has this numeric IPv4 or IPv6 address. Throws if none has.
std::string InterfaceOf(const std::string& address);

}  // namespace tessera
