#include "kernels/cuda/radix_sort.h"

#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/check.h"

namespace tessera::gpu {

size_t RadixSort::ScratchBytes() const {
  size_t bytes = 0;
  cub::DoubleBuffer<uint64_t> no_keys;
  CheckCuda(cub::DeviceRadixSort::SortKeys(nullptr, bytes, no_keys, count, first_bit, end_bit),
            "sizing the radix sort");
  return bytes;
}

const uint64_t* RadixSort::Enqueue(uint64_t* keys, uint64_t* spare_keys, void* scratch,
                                   void* stream) const {
  size_t bytes = ScratchBytes();
  cub::DoubleBuffer<uint64_t> buffers(keys, spare_keys);
  CheckCuda(cub::DeviceRadixSort::SortKeys(scratch, bytes, buffers, count, first_bit, end_bit,
                                           static_cast<cudaStream_t>(stream)),
            "the radix sort");
  return buffers.Current();
}

}  // namespace tessera::gpu
