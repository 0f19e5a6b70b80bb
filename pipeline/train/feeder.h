#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <thread>

#include "pipeline/train/batch_slot.h"

namespace tessera {

// Loads batches on a thread of its own, as far ahead as there are free slots. Batch n always has
// slot n modulo their number.
class Feeder {
 public:
  // Fills a slot, or says that there are no more batches.
  using Load = std::function<bool(BatchSlot&)>;

  Feeder(Load load, std::span<BatchSlot> slots);
  // Waits for a batch that is being loaded.
  ~Feeder();

  // Waits for the next batch. Null after the last one. What loading threw comes in its turn.
  BatchSlot* Next();
  // Gives back the oldest slot that Next returned.
  void ReleaseOldest();
  // Waits until no more can be loaded, and throws what loading threw.
  void AwaitStandstill();

 private:
  void Feed();
  bool AwaitFreeSlot();

  Load load_;
  std::span<BatchSlot> slots_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t loaded_ = 0;
  int64_t taken_ = 0;
  int64_t released_ = 0;
  bool has_ended_ = false;
  bool is_closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace tessera
