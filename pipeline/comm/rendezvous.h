#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/comm/communicator.h"

namespace tessera {

struct RendezvousOptions {
  int rank = 0;
  int size = 1;
  std::string store_address;  // HOST:PORT
  // On rank 0, the socket that listens there. Every rank's is closed by the rendezvous.
  int store_socket = -1;
  std::string local_address;  // The only address that this rank's groups bind.
  std::chrono::milliseconds timeout{0};
  // Only ranks that give the same name meet. An address does not tell attempts apart: that of a
  // rank 0 which never started is offered again, while the other ranks may still be calling it.
  std::string attempt;
};

// Where the ranks of one attempt at a job meet: a store of their own, and Gloo groups made over it.
// Every rank makes the same calls in the same order. Failures are PeerErrors.
class Rendezvous {
 public:
  explicit Rendezvous(RendezvousOptions options);
  ~Rendezvous();

  // A new group over the host's memory, independent of the others.
  std::unique_ptr<Communicator> NewGroup();
  // The same over `members`, which include this rank. In one call, ranks may name different groups
  // as long as those do not overlap.
  std::unique_ptr<Communicator> NewGroup(const std::vector<int>& members);

  // Returns once every rank has called it. Closing a group resets its connections, so a rank that
  // closed without this could cut off a peer's last collective.
  void Leave();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tessera
