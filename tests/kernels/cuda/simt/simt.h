#pragma once

// Runs a CUDA grid on the CPU, to check a kernel's logic. It shows nothing of a GPU's speed, memory
// model, compiler or libraries.
//
// Blocks run one after another. Each thread runs until it ends or must wait, and the order of both
// is drawn anew for every launch from a fixed seed. No two threads are ever in step, so a missing
// barrier or a race gives wrong or unsteady results. The rules on barriers and masks are held
// strictly: a thread that has ended never counts as having arrived.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>
#include <string>

namespace tessera::simt {

inline constexpr uint32_t kWarpSize = 32;
inline constexpr uint32_t kMaxThreads = 1024;
inline constexpr size_t kMaxSharedBytes = size_t{48} << 10;

struct Grid {
  uint32_t blocks = 0;
  uint32_t threads = 0;
  size_t shared_bytes = 0;
};

// Calls `kernel` as every thread of the grid. Returns the rule that was broken, or nothing. Shared
// memory starts as NaNs in every block, and AddressSanitizer guards its end.
std::string Run(const Grid& grid, const std::function<void()>& kernel);

// The rest is for the threads of a running grid.

struct Index {
  uint32_t x = 0;
};

struct Position {
  Index thread;
  Index block;
  Index threads;
};

extern Position position;

void SyncBlock(std::source_location where);

// Both wait for all lanes of `mask`.
uint32_t Shuffle(uint32_t mask, uint32_t value, uint32_t source_lane);
uint32_t Ballot(uint32_t mask, bool vote);

// A copy into shared memory that only lands when its thread has committed it and waits.
void StartCopy(void* target, const void* source, size_t bytes);
void CommitCopies();
void AwaitCopies(size_t groups_left);

}  // namespace tessera::simt
