#pragma once

// What a worker can find out about its installation before it takes a job.

#include <string>

namespace tessera {

// 0 in a build without CUDA, and on a host without a driver.
int CudaDeviceCount();

// Why CudaDeviceCount() is 0, and what to do about it.
std::string WhyNoCuda();

// Throws if the LibTorch that was loaded is not the release that this program was built against.
void CheckTorchVersion();

}  // namespace tessera
