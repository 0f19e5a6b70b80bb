#pragma once

// Stand-ins for the CUDA runtime, cuBLAS, NCCL and our CUDA kernels, linked in place of the real
// ones. They compute on the CPU and enforce the rules that those libraries document, so the host
// code that drives a GPU can run without one. It is not a run on a GPU.
//
// A rank is a thread, and so all state is the calling thread's.

#include <cstddef>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

// What cudaStream_t points to.
// NOLINTNEXTLINE(readability-identifier-naming): the name is CUDA's.
struct CUstream_st {
  // Runs the work now, or keeps it for a graph, with its arguments as they are now.
  void Enqueue(std::function<void()> work);

  std::optional<std::vector<std::function<void()>>> capture;
};

namespace tessera {

struct MockGpu {
  // Faults.
  size_t free_bytes = std::numeric_limits<size_t>::max();
  bool events_never_complete = false;
  bool network_is_down = false;

  // What has happened.
  int graph_launches = 0;
  int live_objects = 0;  // Streams, events, graphs, handles and communicators.
  int grouped_aborts = 0;
  // Collectives that were called but are not yet in their stream. Nothing may be enqueued then.
  int unlaunched_collectives = 0;
};

MockGpu& ThisGpu();

// Throws std::logic_error, which no code under test expects, unless the rule holds.
void RequireRule(bool holds, const char* rule);

}  // namespace tessera
