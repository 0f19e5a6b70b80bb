#pragma once

// How kernels are launched, and how their threads find their work. Grids and blocks have one
// dimension, and all shared memory is sized at launch.

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/cuda/check.h"
#include "kernels/host_device.h"
#include "kernels/operands.h"

namespace tessera::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr uint32_t kWholeWarp = 0xFFFFFFFF;
inline constexpr int kBlockSize = 256;
inline constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();

TESSERA_HOST_DEVICE int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

// The power of two of threads, at most `limit`, that share `pieces` pieces of work.
inline int LanesFor(int64_t pieces, int limit = kWarpSize) {
  return static_cast<int>(std::bit_ceil(static_cast<uint32_t>(std::min<int64_t>(pieces, limit))));
}

// The bits that number `count` things from zero; at least one.
inline int BitsFor(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(count - 1, 1))));
}

// The room that an array takes in a workspace.
inline size_t AlignedBytes(size_t bytes) {
  constexpr int64_t kAlignment = 256;
  return CeilDiv(static_cast<int64_t>(bytes), kAlignment) * kAlignment;
}

struct LaunchShape {
  int64_t blocks = 0;
  int threads = kBlockSize;
  size_t shared_floats = 0;
};

// Does nothing if there are no blocks.
template <typename... Parameters, typename... Arguments>
void Launch(const char* name, void (*kernel)(Parameters...), LaunchShape shape, StreamHandle stream,
            const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  if (shape.blocks > kMaxBlocks) {
    throw std::length_error(std::string(name) + " needs " + std::to_string(shape.blocks) +
                            " blocks, more than a GPU can launch. Use a smaller batch.");
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(shape.blocks));
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_floats * sizeof(float);
  config.stream = static_cast<cudaStream_t>(stream);
  CheckCuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

inline void EnqueueZeroing(void* data, size_t bytes, StreamHandle stream) {
  if (bytes == 0) return;
  CheckCuda(cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(stream)), "cudaMemsetAsync");
}

extern __shared__ float4 shared_memory[];

__device__ __forceinline__ float* SharedFloats() {
  return reinterpret_cast<float*>(shared_memory);
}

// One grid for many tasks of unequal size, such as the tables of a lookup. Each task has whole
// blocks, so a block's threads agree on everything in it. The grid travels as a kernel parameter,
// which takes neither device memory nor a copy.
template <typename Task>
struct TaskGrid {
  // Leaves room for other parameters in the 4 KiB that launch fastest.
  static constexpr int kCapacity = 3584 / (sizeof(Task) + sizeof(int32_t));

  struct Place {
    Task task;
    int64_t thread;  // Among the task's threads, which are rounded up to whole blocks.
  };

  __device__ __forceinline__ Place Locate() const {
    const auto block = static_cast<int32_t>(blockIdx.x);
    int first = 0;
    for (int end = size; end - first > 1;) {
      const int middle = (first + end) / 2;
      if (first_block[middle] <= block) {
        first = middle;
      } else {
        end = middle;
      }
    }
    return {tasks[first], int64_t{block - first_block[first]} * kBlockSize + threadIdx.x};
  }

  Task tasks[kCapacity];
  int32_t first_block[kCapacity];
  int32_t size;
};

// Collects tasks on the host, for a kernel whose first parameter is a TaskGrid.
template <typename Task>
class TaskList {
 public:
  // Each block gets this much shared memory.
  explicit TaskList(size_t shared_floats = 0) : shared_floats_(shared_floats) {}

  void Add(const Task& task, int64_t threads) {
    if (threads > 0) entries_.push_back({task, CeilDiv(threads, kBlockSize)});
  }

  bool empty() const { return entries_.empty(); }

  // One launch, unless there are more tasks than a grid holds.
  template <typename Kernel, typename... Arguments>
  void Run(const char* name, Kernel kernel, StreamHandle stream,
           const Arguments&... arguments) const {
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      TaskGrid<Task> grid = {};
      int64_t blocks = 0;
      for (; entry != entries_.end() && grid.size < TaskGrid<Task>::kCapacity; ++entry) {
        grid.tasks[grid.size] = entry->task;
        grid.first_block[grid.size++] = static_cast<int32_t>(blocks);
        blocks += entry->blocks;
      }
      Launch(name, kernel, {.blocks = blocks, .shared_floats = shared_floats_}, stream, grid,
             arguments...);
    }
  }

 private:
  struct Entry {
    Task task;
    int64_t blocks;
  };

  size_t shared_floats_;
  std::vector<Entry> entries_;
};

}  // namespace tessera::gpu
