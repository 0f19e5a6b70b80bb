#pragma once

#include <memory>

#include "pipeline/device/device.h"

namespace tessera {

// Computes on the calling thread, with `threads` threads in all. Ids and dense gradients travel on
// threads of their own. Large allocations use huge pages where the kernel allows it.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads);

  const Kernels& kernels() const override;
  bool IsDiscrete() const override { return false; }
  void BindThread() override {}
  void* Allocate(size_t bytes, Memory memory) override;
  void Free(void* data, size_t bytes, Memory memory) noexcept override;
  std::unique_ptr<Stream> NewStream(StreamRole role) override;
  std::unique_ptr<Event> NewEvent() override;
  std::unique_ptr<StreamClock> NewClock() override;
  void Copy(const void* source, void* target, size_t bytes, StreamHandle stream) override;
  void Zero(void* data, size_t bytes, StreamHandle stream) override;
  void Multiply(const MatMul& product, StreamHandle stream) override;
  void Replay(ReplayKey key, const Stream::Work& work, StreamHandle stream) override;

 private:
  int threads_;
};

}  // namespace tessera
