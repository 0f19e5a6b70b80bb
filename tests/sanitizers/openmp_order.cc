// OpenMP's runtime is prebuilt, so ThreadSanitizer does not see that a parallel region begins after
// the code before it and ends before the code after it. This says so again with atomics. The
// threads of one region stay unordered, and races among them are found.

#include <atomic>

namespace {

using Body = void (*)(void*);

struct Region {
  Body body;
  void* data;
};

std::atomic<int> begun;
std::atomic<int> ended;

void RunInOrder(void* argument) {
  static_cast<void>(begun.load(std::memory_order_acquire));
  const auto& region = *static_cast<const Region*>(argument);
  region.body(region.data);
  ended.fetch_add(1, std::memory_order_release);
}

}  // namespace

// The linker's --wrap gives these their names.
extern "C" void __real_GOMP_parallel(Body body, void* data, unsigned threads, unsigned flags);

extern "C" void __wrap_GOMP_parallel(Body body, void* data, unsigned threads, unsigned flags) {
  Region region = {body, data};
  begun.fetch_add(1, std::memory_order_release);
  __real_GOMP_parallel(RunInOrder, &region, threads, flags);
  static_cast<void>(ended.load(std::memory_order_acquire));
}
