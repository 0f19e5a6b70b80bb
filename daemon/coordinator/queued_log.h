#pragma once

#include <memory>
#include <string_view>

namespace tessera {

// Writes where spdlog's default logger does, but on a thread of its own, so that a reader that has
// stalled holds up nobody. If too many lines wait, the oldest are dropped. Thread-safe.
class QueuedLog {
 public:
  QueuedLog();
  // Waits a few seconds for the lines to be written, and then leaves them behind.
  ~QueuedLog();

  void Info(std::string_view line);
  void Warn(std::string_view line);

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace tessera
