#pragma once

// Streams and events for the CPU, where work has finished when its call returns.

#include <memory>

#include "pipeline/device/device.h"

namespace tessera {

// Runs work at once, on the calling thread.
std::unique_ptr<Stream> NewInlineStream();

// Runs work on a thread of its own, whose kernels use `threads` threads. After a piece of work has
// thrown, the rest is skipped and the exception goes to whoever waits for it.
std::unique_ptr<Stream> NewThreadStream(int threads);

// For both kinds of stream.
std::unique_ptr<Event> NewCpuEvent();
std::unique_ptr<StreamClock> NewCpuClock();

}  // namespace tessera
