#include "pipeline/device/buffer.h"

#include <utility>

namespace tessera {

Buffer::Buffer(Device& device, size_t bytes, Memory memory) : device_(device), memory_(memory) {
  Resize(bytes);
}

Buffer::Buffer(Buffer&& other) noexcept
    : device_(other.device_),
      memory_(other.memory_),
      data_(std::exchange(other.data_, nullptr)),
      capacity_(std::exchange(other.capacity_, 0)) {}

Buffer::~Buffer() {
  if (data_ != nullptr) device_.Free(data_, capacity_, memory_);
}

void Buffer::Reserve(size_t bytes) {
  constexpr size_t kLeastSlack = 4096;
  if (bytes > capacity_) Resize(bytes + bytes / 4 + kLeastSlack);
}

void Buffer::Resize(size_t bytes) {
  if (data_ != nullptr) {
    device_.Free(std::exchange(data_, nullptr), std::exchange(capacity_, 0), memory_);
  }
  if (bytes == 0) return;
  data_ = static_cast<std::byte*>(device_.Allocate(bytes, memory_));
  capacity_ = bytes;
}

StagedBuffer::StagedBuffer(Device& device, size_t bytes)
    : device_(device),
      is_discrete_(device.IsDiscrete()),
      bytes_(bytes),
      host_(device, bytes, Memory::kStaging),
      on_device_(device, is_discrete_ ? bytes : 0) {}

void StagedBuffer::Resize(size_t bytes) {
  host_.Reserve(bytes);
  if (is_discrete_) on_device_.Reserve(bytes);
  bytes_ = bytes;
}

void StagedBuffer::Upload(StreamHandle stream) {
  if (is_discrete_ && bytes_ > 0) device_.Copy(host(), device(), bytes_, stream);
}

void StagedBuffer::Download(StreamHandle stream) {
  if (is_discrete_ && bytes_ > 0) device_.Copy(device(), host(), bytes_, stream);
}

}  // namespace tessera
