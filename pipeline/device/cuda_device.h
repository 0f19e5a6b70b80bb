#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "pipeline/device/device.h"

namespace tessera {

// Called again and again while the host waits for the GPU, with the time waited so far. It ends
// the wait by throwing: a collective whose peer is gone never finishes by itself.
using Watchdog = std::function<void(std::chrono::duration<double> waited)>;

// Makes GPU `index` the calling thread's device. Throws in a build without CUDA.
//
// Freed memory goes back to the driver only when the device is destroyed, since cudaFree waits for
// every stream. Buffers grow geometrically, which bounds what is held back. Whoever destroys the
// device or a stream must first end the collectives that may be stuck in it.
std::unique_ptr<Device> OpenCudaDevice(int index, Watchdog watchdog);

}  // namespace tessera
