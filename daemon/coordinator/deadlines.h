#pragma once

#include <chrono>

namespace tessera {

// How long the coordinator waits for things.
struct Deadlines {
  // A worker that says nothing for this long leaves the pool, and its job fails.
  std::chrono::milliseconds silence = std::chrono::seconds(15);
  // After a rank has blamed a peer, for that peer's own error or its death.
  std::chrono::milliseconds root_cause = std::chrono::seconds(5);
  // After a cancel, for the ranks to stop at one step.
  std::chrono::milliseconds stop = std::chrono::seconds(20);
  // For a launch's lost worker to come back, before jobs make do with the rest.
  std::chrono::milliseconds rejoin = std::chrono::seconds(10);
};

}  // namespace tessera
