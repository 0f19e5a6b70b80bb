#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "pipeline/device/device.h"

namespace tessera {

// When each stage of the first batches ran on the device. Thread-safe.
class Trace {
 public:
  Trace(Device& device, int64_t batches);

  // Calls `issue`, and notes when `stream` begins and ends what it issued. `name` is a literal.
  template <typename Issue>
  void Span(const char* name, StreamRole role, int64_t batch, StreamHandle stream, Issue issue) {
    if (batch >= batches_) return issue();
    const size_t begin = clock_->Mark(stream);
    issue();
    Add({name, role, batch, begin, clock_->Mark(stream)});
  }

  // In Chrome's trace format, with a track for each stream. Those batches have finished.
  void Write(const std::filesystem::path& path, int rank);

 private:
  struct Entry {
    const char* name;
    StreamRole role;
    int64_t batch;
    size_t begin;
    size_t end;
  };

  void Add(const Entry& entry);

  int64_t batches_;
  std::unique_ptr<StreamClock> clock_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace tessera
