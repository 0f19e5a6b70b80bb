#pragma once

#include <cstddef>
#include <memory>

namespace tessera::simt {

// A function with a stack of its own, which runs only when it is resumed. A switch takes no system
// call, and AddressSanitizer is told of it. A fiber can be destroyed while it is suspended, but the
// objects on its stack are then not.
class Fiber {
 public:
  // `body` must neither return nor throw.
  explicit Fiber(void (*body)());
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Runs the fiber until it suspends itself.
  void Resume();

  // Called on the fiber; returns from Resume.
  void Suspend();

 private:
  static void Start(Fiber* fiber);

  void (*body_)();
  std::unique_ptr<std::byte[]> stack_;
  void* stack_pointer_ = nullptr;
  void* caller_stack_pointer_ = nullptr;
  const void* caller_stack_ = nullptr;
  size_t caller_stack_bytes_ = 0;
};

}  // namespace tessera::simt
