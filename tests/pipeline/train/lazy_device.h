#pragma once

#include <atomic>
#include <bitset>
#include <cstdint>
#include <optional>

#include "pipeline/device/cpu_device.h"

namespace tessera {

// The CPU, made to behave as a GPU may. It has memory of its own, which starts as rubbish. Its lazy
// streams do nothing until somebody waits for them, so work that lacks an event between itself and
// a lazy stream always comes too early, and never just by luck in time.
class LazyDevice : public CpuDevice {
 public:
  struct Options {
    std::bitset<5> lazy_roles;            // By StreamRole.
    std::optional<StreamRole> deaf_role;  // A planted fault: this stream ignores Wait.
  };

  explicit LazyDevice(Options options) : CpuDevice(1), options_(options) {}

  bool IsDiscrete() const override { return true; }
  void* Allocate(size_t bytes, Memory memory) override;
  std::unique_ptr<Stream> NewStream(StreamRole role) override;
  std::unique_ptr<Event> NewEvent() override;

  int64_t allocations() const { return allocations_; }
  // Over all allocations, also those that were freed.
  int64_t allocated_bytes() const { return allocated_bytes_; }

 private:
  Options options_;
  std::atomic<int64_t> allocations_ = 0;
  std::atomic<int64_t> allocated_bytes_ = 0;
};

}  // namespace tessera
