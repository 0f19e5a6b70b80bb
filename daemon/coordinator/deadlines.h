#pragma once

#include <chrono>

namespace tessera {

// How long the coordinator waits for things. That for a wedged rank is its job's
// `parallel.timeout_seconds`.
struct Deadlines {
  // A worker that says nothing for this long is frozen or cut off. A coordinator that has just
  // started waits as long for its jobs' workers.
  std::chrono::milliseconds silence = std::chrono::seconds(15);
  // After a rank has blamed a peer, for that peer's own error or its death.
  std::chrono::milliseconds root_cause = std::chrono::seconds(5);
  // After a cancel, for the ranks to stop at one step. A checkpoint that makes progress is waited
  // for beyond it.
  std::chrono::milliseconds stop = std::chrono::seconds(20);
  // For a lost worker to be replaced, before jobs that can make do with the rest do so.
  std::chrono::milliseconds rejoin = std::chrono::seconds(10);
  // For a worker whose connection has closed to call again, before it counts as dead.
  std::chrono::milliseconds reconnect = std::chrono::seconds(5);
  // For spare workers to stay idle, before an elastic job stops to take them. It doubles with each
  // worker that the job loses after it has grown.
  std::chrono::milliseconds grow = std::chrono::seconds(10);
  // For a live worker that is not in the pool to join, before its launcher is told to kill it.
  std::chrono::milliseconds afresh = std::chrono::seconds(60);
  // For a job's data to be sampled and its plan to be made.
  std::chrono::milliseconds plan = std::chrono::seconds(300);
};

}  // namespace tessera
