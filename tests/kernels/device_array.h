#pragma once

// Owners of a backend's memory.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tests/kernels/backend.h"

namespace tessera {

// Exactly `size` elements. An empty array has a null address.
template <typename T>
class DeviceArray {
 public:
  DeviceArray() = default;

  explicit DeviceArray(int64_t size) : DeviceArray(size, backend::Allocate, backend::Free) {}

  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(std::ssize(values)) {
    Write(0, values.data(), size_);
  }

  // See backend::AllocateHuge. The address is null if there is no room.
  static DeviceArray Huge(int64_t size) { return {size, backend::AllocateHuge, backend::FreeHuge}; }

  T* data() const { return memory_.get(); }
  int64_t size() const { return size_; }

  void Write(int64_t first, const T* values, int64_t count) {
    if (count > 0) backend::CopyIn(data() + first, values, count * sizeof(T));
  }

 private:
  struct Deleter {
    void (*release)(void*, size_t);
    size_t bytes;

    void operator()(T* memory) const { release(memory, bytes); }
  };

  DeviceArray(int64_t size, void* (*allocate)(size_t), void (*release)(void*, size_t))
      : memory_(size == 0 ? nullptr : static_cast<T*>(allocate(size * sizeof(T))),
                Deleter{release, size * sizeof(T)}),
        size_(size) {}

  std::unique_ptr<T, Deleter> memory_;
  int64_t size_ = 0;
};

template <typename T>
class MirroredArray {
 public:
  MirroredArray() = default;
  explicit MirroredArray(std::vector<T> values) : host_(std::move(values)), device_(host_) {}

  Mirrored<T> view() const {
    return {host_.data(), device_.data(), static_cast<int32_t>(host_.size())};
  }

 private:
  std::vector<T> host_;
  DeviceArray<T> device_;
};

}  // namespace tessera
