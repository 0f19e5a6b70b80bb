#include "tests/kernels/cuda/simt/fiber.h"

#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>

// Saves x86-64's callee-saved registers on this stack, and continues on the stack `next`. A fiber
// that has not started yet gets `fiber` as its argument.
extern "C" void TesseraSwitchStack(void* fiber, void** saved, void* next);
asm(R"(
  .pushsection .text
  .type TesseraSwitchStack, @function
TesseraSwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rsi)
  mov %rdx, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace tessera::simt {
namespace {

constexpr size_t kStackBytes = size_t{96} << 10;

// What TesseraSwitchStack finds on a new stack.
struct FirstFrame {
  void* registers[6] = {};
  void (*entry)(Fiber*) = nullptr;
  void* return_address = nullptr;
};

}  // namespace

Fiber::Fiber(void (*body)())
    : body_(body), stack_(std::make_unique_for_overwrite<std::byte[]>(kStackBytes)) {
  stack_pointer_ = new (stack_.get() + kStackBytes - sizeof(FirstFrame)) FirstFrame{.entry = Start};
}

Fiber::~Fiber() {
  __asan_unpoison_memory_region(stack_.get(), kStackBytes);
}

void Fiber::Resume() {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, stack_.get(), kStackBytes);
  TesseraSwitchStack(this, &caller_stack_pointer_, stack_pointer_);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void Fiber::Suspend() {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, caller_stack_, caller_stack_bytes_);
  TesseraSwitchStack(this, &stack_pointer_, caller_stack_pointer_);
  __sanitizer_finish_switch_fiber(fake_stack, &caller_stack_, &caller_stack_bytes_);
}

void Fiber::Start(Fiber* fiber) {
  __sanitizer_finish_switch_fiber(nullptr, &fiber->caller_stack_, &fiber->caller_stack_bytes_);
  fiber->body_();
}

}  // namespace tessera::simt
