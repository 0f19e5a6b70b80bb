#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>

namespace tessera {

// Memory that a disk can read and write directly. It takes up no room until it is written.
class PageBuffer {
 public:
  static constexpr int64_t kPageBytes = 4096;

  explicit PageBuffer(int64_t size)
      : size_(size), data_(static_cast<std::byte*>(::operator new(size, kAlignment))) {}

  std::span<std::byte> bytes() const { return {data_.get(), size_}; }

 private:
  static constexpr std::align_val_t kAlignment{kPageBytes};

  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, kAlignment); }
  };

  size_t size_;
  std::unique_ptr<std::byte, Free> data_;
};

}  // namespace tessera
