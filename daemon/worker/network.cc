#include "daemon/worker/network.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace tessera {
namespace {

// Returns a socket on which `attach` has succeeded for one of the name's addresses, IPv4 for
// choice.
template <typename Attach>
int OpenSocket(const HostPort& name, int type, const std::string& failure, Attach attach) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = AF_UNSPEC, .ai_socktype = type};
  addrinfo* found = nullptr;
  const int status =
      getaddrinfo(name.host.c_str(), std::to_string(name.port).c_str(), &hints, &found);
  if (status != 0) throw std::runtime_error(failure + ": " + gai_strerror(status));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  int error = EAFNOSUPPORT;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family != family) continue;
      const int descriptor = socket(family, type | SOCK_CLOEXEC, 0);
      if (descriptor >= 0 && attach(descriptor, *entry)) return descriptor;
      error = errno;
      if (descriptor >= 0) close(descriptor);
    }
  }
  throw std::system_error(error, std::generic_category(), failure);
}

HostPort LocalEndOf(int descriptor) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(descriptor, address, &size) != 0 ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    throw std::runtime_error("cannot read a socket's own address");
  }
  return {host.data(), std::stoi(port.data())};
}

}  // namespace

std::string LocalAddressToward(const HostPort& peer) {
  // Connecting a datagram socket only looks up the route.
  const int descriptor =
      OpenSocket(peer, SOCK_DGRAM, "cannot find a route to " + peer.host,
                 [](int candidate, const addrinfo& entry) {
                   return connect(candidate, entry.ai_addr, entry.ai_addrlen) == 0;
                 });
  const HostPort local = LocalEndOf(descriptor);
  close(descriptor);
  return local.host;
}

ListeningSocket::ListeningSocket(const std::string& host)
    : descriptor_(OpenSocket({host, 0}, SOCK_STREAM, "cannot listen on the address " + host,
                             [](int candidate, const addrinfo& entry) {
                               return bind(candidate, entry.ai_addr, entry.ai_addrlen) == 0 &&
                                      listen(candidate, SOMAXCONN) == 0;
                             })),
      address_(LocalEndOf(descriptor_)) {}

ListeningSocket::~ListeningSocket() {
  if (descriptor_ >= 0) close(descriptor_);
}

int ListeningSocket::Release() {
  return std::exchange(descriptor_, -1);
}

}  // namespace tessera
