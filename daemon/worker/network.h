#pragma once

#include <string>

#include "daemon/rpc/address.h"

namespace tessera {

// The IP address from which this machine reaches `peer`, so loopback for a local one. Sends nothing
// to it. Throws std::runtime_error if the name is unknown or there is no route.
std::string LocalAddressToward(const HostPort& peer);

// A TCP socket that listens on a free port.
class ListeningSocket {
 public:
  // `host` is a name or an address of this machine. Throws std::runtime_error.
  explicit ListeningSocket(const std::string& host);
  ~ListeningSocket();
  ListeningSocket(const ListeningSocket&) = delete;
  ListeningSocket& operator=(const ListeningSocket&) = delete;

  // Its host is an IP address.
  const HostPort& address() const { return address_; }

  // The caller now owns the descriptor.
  int Release();

 private:
  int descriptor_ = -1;
  HostPort address_;
};

}  // namespace tessera
