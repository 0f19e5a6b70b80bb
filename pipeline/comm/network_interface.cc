#include "pipeline/comm/network_interface.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace tessera {
namespace {

// Empty for what is not an IP address.
std::string NumericHost(const sockaddr* address) {
  if (address == nullptr) return "";
  const socklen_t size =
      address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  std::array<char, NI_MAXHOST> host{};
  const int status =
      getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return status == 0 ? host.data() : "";
}

}  // namespace

std::string InterfaceOf(const std::string& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot list the network interfaces");
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  // Loopback answers at all of 127.0.0.0/8, but lists one address.
  const std::string listed = address.starts_with("127.") ? "127.0.0.1" : address;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (!listed.empty() && NumericHost(entry->ifa_addr) == listed) return entry->ifa_name;
  }
  throw std::runtime_error("no network interface has the address \"" + address +
                           "\". Give --local-addr one of this host's IP addresses.");
}

}  // namespace tessera
