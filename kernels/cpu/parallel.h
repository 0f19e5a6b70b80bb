#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

namespace tessera::cpu {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kFloatBytes = sizeof(float);

// One thread moves this many bytes in about the time that it takes to start and join the others.
inline constexpr int64_t kParallelBytes = 512 << 10;
// A task of this size hides the cost of claiming it, and leaves little to wait for at the end.
inline constexpr int64_t kTaskBytes = 128 << 10;

constexpr int64_t DivideUp(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Whether work that moves about `bytes` of memory is shared among threads.
inline bool UsesThreads(int64_t bytes) {
  return bytes >= kParallelBytes && omp_get_max_threads() > 1;
}

// Cuts [0, count) into ranges of `grain`, and calls `task` on each. Threads claim ranges as they
// go, because loaders compete for the same cores.
template <typename Task>
void ParallelFor(int64_t count, int64_t grain, int64_t total_bytes, const Task& task) {
  const int64_t tasks = DivideUp(count, grain);
  const auto run = [&](int64_t index) {
    task(Range{index * grain, std::min(count, (index + 1) * grain)});
  };
  if (tasks < 2 || !UsesThreads(total_bytes)) {
    for (int64_t index = 0; index < tasks; ++index) {
      run(index);
    }
    return;
  }
#pragma omp parallel for schedule(dynamic)
  for (int64_t index = 0; index < tasks; ++index) {
    run(index);
  }
}

// The same, for rows that each move about `row_bytes`.
template <typename Task>
void ParallelForRows(int64_t rows, int64_t row_bytes, const Task& task,
                     int64_t task_bytes = kTaskBytes) {
  if (row_bytes == 0) return;
  ParallelFor(rows, DivideUp(task_bytes, row_bytes), rows * row_bytes, task);
}

}  // namespace tessera::cpu
