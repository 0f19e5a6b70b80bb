#pragma once

#include <functional>

#include "pipeline/comm/communicator.h"

namespace tessera {

// Runs `rank` on a thread for each of `size` ranks, which trade through memory: thousands of rounds
// take less time than on sockets. If one throws, all stop, and its exception is rethrown.
void RunThreadGroup(int size, const std::function<void(Communicator&)>& rank);

}  // namespace tessera
