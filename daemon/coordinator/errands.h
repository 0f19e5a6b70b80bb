#pragma once

#include <functional>
#include <memory>

#include "daemon/coordinator/events.h"

namespace tessera {

// Runs work that touches a job's files, side by side, so that a file system that hangs holds up
// only its own jobs. Thread-safe.
class Errands {
 public:
  // `deliver` is given each result, on the errand's thread.
  explicit Errands(std::function<void(const Event&)> deliver);
  // Waits a few seconds for those under way, and then leaves them behind. Nothing is delivered
  // afterwards.
  ~Errands();

  // `work` must not throw, and must own all that it uses.
  void Start(std::function<Event()> work);
  // To be called often. Gives waiting errands new threads if those under way all seem to hang.
  void Tend();

 private:
  struct Board;

  std::shared_ptr<Board> board_;
};

}  // namespace tessera
