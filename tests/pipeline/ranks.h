#pragma once

#include <chrono>
#include <functional>

#include "pipeline/comm/rendezvous.h"

namespace tessera {

// Runs `rank` on a thread for each of `size` ranks, which meet over loopback sockets, and rethrows
// the lowest rank's exception. Catch2's assertions belong on the caller's thread.
void RunRanks(int size, const std::function<void(const RendezvousOptions&)>& rank,
              std::chrono::milliseconds timeout = std::chrono::seconds(120));

}  // namespace tessera
