#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

namespace tessera {

// Memory that a disk can read and write directly. It takes up no room until it is written.
class PageBuffer {
 public:
  static constexpr int64_t kPageBytes = 4096;

  explicit PageBuffer(int64_t size);

  std::span<std::byte> bytes() const { return {data_.get(), size_}; }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  size_t size_;
  std::unique_ptr<std::byte, Free> data_;
};

}  // namespace tessera
