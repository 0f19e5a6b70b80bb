#pragma once

#include <functional>
#include <string>

#include "daemon/worker/job_thread.h"

namespace tessera {

// The part of the worker that needs LibTorch.
struct Trainer {
  // Throws if this installation cannot train.
  std::function<void()> check_installation;
  std::function<int()> count_cuda_devices;
  std::function<std::string()> why_no_cuda;
  // Fills in the bytes of the GPU with this index, if it can.
  std::function<void(int index, v1::MemoryReport& memory)> measure_gpu;
  std::function<JobRunner(const v1::Device& device)> make_runner;
};

// The whole of `tessera-worker`. Exits with 2 for bad usage or if the coordinator will never take
// it, 1 for any other failure, and 128 plus the signal's number when told to leave.
[[noreturn]] void WorkerMain(int argc, char** argv, const Trainer& trainer);

}  // namespace tessera
