#include "serializer/page_buffer.h"

#include <sys/mman.h>

#include <new>

namespace tessera {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// A request to a disk holds only a few hundred pieces of memory. On small pages a large transfer
// becomes many requests, which can halve its speed.
std::byte* AllocatePages(int64_t size) {
  const bool is_huge = size >= kHugePageBytes;
  void* data = nullptr;
  if (posix_memalign(&data, is_huge ? kHugePageBytes : PageBuffer::kPageBytes, size) != 0) {
    throw std::bad_alloc();
  }
  if (is_huge) madvise(data, size, MADV_HUGEPAGE);
  return static_cast<std::byte*>(data);
}

}  // namespace

PageBuffer::PageBuffer(int64_t size) : size_(size), data_(AllocatePages(size)) {}

}  // namespace tessera
