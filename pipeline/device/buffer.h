#pragma once

#include <cstddef>
#include <cstdint>

#include "pipeline/device/device.h"

namespace tessera {

constexpr int64_t RoundUp(int64_t size, int64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

// Places arrays one after another in a buffer, each on a cache line of its own.
class BufferLayout {
 public:
  // Returns the array's offset in bytes.
  template <typename T>
  int64_t Add(int64_t count) {
    const int64_t offset = bytes_;
    bytes_ += RoundUp(count * static_cast<int64_t>(sizeof(T)), 64);
    return offset;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// Owns a piece of a device's memory. No stream may be using it when it grows or is destroyed.
class Buffer {
 public:
  explicit Buffer(Device& device, size_t bytes = 0, Memory memory = Memory::kDevice);
  Buffer(Buffer&& other) noexcept;
  ~Buffer();

  // Loses the contents.
  void Resize(size_t bytes);
  // Makes room for `bytes`. Growing loses the contents, and leaves slack so that sizes which vary
  // from batch to batch soon stop growing it.
  void Reserve(size_t bytes);

  template <typename T = std::byte>
  T* data(int64_t byte_offset = 0) const {
    return reinterpret_cast<T*>(data_ + byte_offset);
  }

 private:
  Device& device_;
  Memory memory_;
  std::byte* data_ = nullptr;
  size_t capacity_ = 0;
};

// Memory that the host writes and the device reads, or the reverse. Where the two share their
// memory it is one buffer, and nothing is copied.
class StagedBuffer {
 public:
  explicit StagedBuffer(Device& device, size_t bytes = 0);

  // Loses the contents.
  void Resize(size_t bytes);

  void Upload(StreamHandle stream);
  void Download(StreamHandle stream);

  template <typename T = std::byte>
  T* host(int64_t byte_offset = 0) const {
    return host_.data<T>(byte_offset);
  }

  template <typename T = std::byte>
  T* device(int64_t byte_offset = 0) const {
    return (is_discrete_ ? on_device_ : host_).data<T>(byte_offset);
  }

  template <typename T>
  Mirrored<T> mirrored(int64_t byte_offset, size_t count) const {
    return {host<T>(byte_offset), device<T>(byte_offset), static_cast<int32_t>(count)};
  }

 private:
  Device& device_;
  bool is_discrete_;
  size_t bytes_;
  Buffer host_;
  Buffer on_device_;
};

}  // namespace tessera
