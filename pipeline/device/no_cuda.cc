// Takes the place of cuda_device.cc in a build without CUDA.

#include <stdexcept>

#include "pipeline/device/cuda_device.h"
#include "pipeline/device/probe.h"

namespace tessera {

int CudaDeviceCount() {
  return 0;
}

GpuMemory ProbeGpuMemory(int /*index*/) {
  return {};
}

std::string WhyNoCuda() {
  return "this worker was built without CUDA. Build it with `./dev install --cuda DIR`, or use "
         "--device cpu.";
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the CUDA build keeps the watchdog.
std::unique_ptr<Device> OpenCudaDevice(int /*index*/, Watchdog /*watchdog*/) {
  throw std::runtime_error(WhyNoCuda());
}

}  // namespace tessera
