#include "pipeline/train/feeder.h"

#include <utility>

namespace tessera {

Feeder::Feeder(Load load, std::span<BatchSlot> slots)
    : load_(std::move(load)), slots_(slots), thread_([this] { Feed(); }) {}

Feeder::~Feeder() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

BatchSlot* Feeder::Next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return taken_ < loaded_ || has_ended_; });
  if (taken_ < loaded_) return &slots_[taken_++ % slots_.size()];
  if (failure_) std::rethrow_exception(failure_);
  return nullptr;
}

void Feeder::ReleaseOldest() {
  {
    const std::lock_guard lock(mutex_);
    ++released_;
  }
  changed_.notify_all();
}

void Feeder::AwaitStandstill() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loaded_ - released_ == std::ssize(slots_) || has_ended_; });
  if (failure_) std::rethrow_exception(failure_);
}

void Feeder::Feed() {
  std::exception_ptr failure;
  try {
    while (AwaitFreeSlot() && load_(slots_[loaded_ % slots_.size()])) {
      const std::lock_guard lock(mutex_);
      ++loaded_;
      changed_.notify_all();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  failure_ = failure;
  has_ended_ = true;
  changed_.notify_all();
}

// False when closing.
bool Feeder::AwaitFreeSlot() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loaded_ - released_ < std::ssize(slots_) || is_closing_; });
  return !is_closing_;
}

}  // namespace tessera
