#pragma once

#include <memory>

#include "pipeline/device/cuda_device.h"
#include "pipeline/device/device.h"

namespace tessera {

// All belong to the calling thread's current device.
std::unique_ptr<Stream> NewCudaStream(StreamRole role);
// `watchdog` outlives the event.
std::unique_ptr<Event> NewCudaEvent(const Watchdog& watchdog);
std::unique_ptr<StreamClock> NewCudaClock();

}  // namespace tessera
