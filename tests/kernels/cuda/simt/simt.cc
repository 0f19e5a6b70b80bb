#include "tests/kernels/cuda/simt/simt.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#include <cuda_runtime.h>

#include "tests/kernels/cuda/simt/fiber.h"

// The array that the kernels declare `extern __shared__`.
namespace tessera::gpu {
float4 shared_memory[simt::kMaxSharedBytes / sizeof(float4)];
}

// Fibers are many, and each would get a stack of fake frames.
extern "C" const char* __asan_default_options() {
  return "detect_stack_use_after_return=0:detect_leaks=0";
}

namespace tessera::simt {

Position position;

namespace {

enum class Wait { kNothing, kBarrier, kShuffle, kBallot };

struct Copy {
  void* target;
  const void* source;
  size_t bytes;
  size_t group;
};

struct Thread {
  Fiber* fiber = nullptr;
  bool ended = false;
  Wait wait = Wait::kNothing;
  // The operands and the result of a shuffle or a ballot.
  uint32_t mask = 0;
  uint32_t value = 0;
  uint32_t source_lane = 0;
  uint32_t result = 0;
  std::vector<Copy> copies;
  size_t committed_groups = 0;
};

class Scheduler {
 public:
  std::string Run(const Grid& grid, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    failure_.clear();
    position.threads.x = grid.threads;
    std::vector<uint32_t> blocks(grid.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), random_);
    __asan_poison_memory_region(gpu::shared_memory, kMaxSharedBytes);
    __asan_unpoison_memory_region(gpu::shared_memory, grid.shared_bytes);
    for (const uint32_t block : blocks) {
      position.block.x = block;
      std::memset(gpu::shared_memory, 0xFF, grid.shared_bytes);
      RunBlock(grid.threads);
      if (failure_.empty()) continue;
      idle_fibers_.clear();
      fibers_.clear();
      return "block " + std::to_string(block) + ": " + failure_;
    }
    return {};
  }

  void RunThreads() {
    while (true) {
      (*kernel_)();
      Self().ended = true;
      Self().fiber->Suspend();
    }
  }

  Thread& Self() { return threads_[position.thread.x]; }

  // Ends the launch; it does not return.
  void Fail(const char* reason) {
    failure_ = "thread " + std::to_string(position.thread.x) + " " + reason;
    Self().fiber->Suspend();
  }

  void SyncBlock(std::source_location where) {
    if (at_barrier_++ == 0) barrier_ = where;
    if (where.line() != barrier_.line() || where.column() != barrier_.column()) {
      Fail("is at another barrier than the rest of its block");
    }
    Thread& self = Self();
    self.wait = Wait::kBarrier;
    if (at_barrier_ == threads_.size()) {
      at_barrier_ = 0;
      for (uint32_t thread = 0; thread < threads_.size(); ++thread) {
        Release(thread);
      }
    }
    self.fiber->Suspend();
  }

  uint32_t Exchange(Wait kind, uint32_t mask, uint32_t value, uint32_t source_lane) {
    const uint32_t lane = position.thread.x % kWarpSize;
    if ((mask >> lane & 1) == 0) Fail("is not in its own mask");
    if ((mask >> source_lane & 1) == 0) Fail("reads a lane outside its mask");
    Thread& self = Self();
    self.wait = kind;
    self.mask = mask;
    self.value = value;
    self.source_lane = source_lane;
    FinishExchange(position.thread.x - lane, kind, mask);
    self.fiber->Suspend();
    return self.result;
  }

 private:
  void RunBlock(uint32_t size) {
    threads_.assign(size, {});
    ready_.resize(size);
    std::iota(ready_.begin(), ready_.end(), 0);
    at_barrier_ = 0;
    while (!ready_.empty() && failure_.empty()) {
      std::swap(ready_[random_() % ready_.size()], ready_.back());
      position.thread.x = ready_.back();
      ready_.pop_back();
      Thread& thread = Self();
      if (thread.fiber == nullptr) thread.fiber = TakeFiber();
      thread.fiber->Resume();
      if (thread.ended) idle_fibers_.push_back(thread.fiber);
    }
    for (uint32_t thread = 0; thread < size && failure_.empty(); ++thread) {
      if (threads_[thread].ended) continue;
      failure_ = "thread " + std::to_string(thread) +
                 (threads_[thread].wait == Wait::kBarrier
                      ? " waits at a barrier that others never reach"
                      : " waits for lanes of its mask that never come");
    }
  }

  // Hands out the results, if every lane of the mask has come with the same request.
  void FinishExchange(uint32_t warp, Wait kind, uint32_t mask) {
    uint32_t votes = 0;
    for (uint32_t lanes = mask; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      if (warp + lane >= threads_.size()) return;
      const Thread& thread = threads_[warp + lane];
      if (thread.wait != kind || thread.mask != mask) return;
      votes |= (thread.value & 1) << lane;
    }
    for (uint32_t lanes = mask; lanes != 0; lanes &= lanes - 1) {
      const uint32_t index = warp + std::countr_zero(lanes);
      Thread& thread = threads_[index];
      thread.result = kind == Wait::kBallot ? votes : threads_[warp + thread.source_lane].value;
      Release(index);
    }
  }

  void Release(uint32_t thread) {
    threads_[thread].wait = Wait::kNothing;
    ready_.push_back(thread);
  }

  Fiber* TakeFiber();

  const std::function<void()>* kernel_ = nullptr;
  std::minstd_rand random_{1};
  std::vector<Thread> threads_;
  std::vector<uint32_t> ready_;
  size_t at_barrier_ = 0;
  std::source_location barrier_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_fibers_;
  std::string failure_;
};

std::mutex one_grid_at_a_time;
Scheduler scheduler;

Fiber* Scheduler::TakeFiber() {
  if (idle_fibers_.empty()) {
    return fibers_.emplace_back(std::make_unique<Fiber>([] { scheduler.RunThreads(); })).get();
  }
  Fiber* fiber = idle_fibers_.back();
  idle_fibers_.pop_back();
  return fiber;
}

}  // namespace

std::string Run(const Grid& grid, const std::function<void()>& kernel) {
  if (grid.blocks == 0 || grid.blocks > std::numeric_limits<int32_t>::max()) {
    return "a grid must have from 1 to 2^31 - 1 blocks";
  }
  if (grid.threads == 0 || grid.threads > kMaxThreads) {
    return "a block must have from 1 to 1024 threads";
  }
  if (grid.shared_bytes > kMaxSharedBytes) return "a block has at most 48 KiB of shared memory";
  const std::scoped_lock lock(one_grid_at_a_time);
  return scheduler.Run(grid, kernel);
}

void SyncBlock(std::source_location where) {
  scheduler.SyncBlock(where);
}

uint32_t Shuffle(uint32_t mask, uint32_t value, uint32_t source_lane) {
  return scheduler.Exchange(Wait::kShuffle, mask, value, source_lane);
}

uint32_t Ballot(uint32_t mask, bool vote) {
  return scheduler.Exchange(Wait::kBallot, mask, vote, position.thread.x % kWarpSize);
}

void StartCopy(void* target, const void* source, size_t bytes) {
  const auto addresses = reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source);
  if ((bytes != 4 && bytes != 8 && bytes != 16) || addresses % bytes != 0) {
    scheduler.Fail("copies something other than 4, 8 or 16 aligned bytes");
  }
  // Until the copy lands, neither the old value nor the new one can be relied on.
  std::memset(target, 0xFF, bytes);
  Thread& self = scheduler.Self();
  self.copies.push_back({target, source, bytes, self.committed_groups});
}

void CommitCopies() {
  ++scheduler.Self().committed_groups;
}

void AwaitCopies(size_t groups_left) {
  Thread& self = scheduler.Self();
  std::erase_if(self.copies, [&](const Copy& copy) {
    if (copy.group + groups_left >= self.committed_groups) return false;
    std::memcpy(copy.target, copy.source, copy.bytes);
    return true;
  });
}

}  // namespace tessera::simt
