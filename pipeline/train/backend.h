#pragma once

#include <memory>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/comm/nccl_groups.h"
#include "pipeline/comm/rendezvous.h"
#include "pipeline/device/device.h"

namespace tessera {

// A rank's communicators. Each has one user, so collectives that overlap never share one.
struct Groups {
  // Over the host's memory.
  Communicator* control = nullptr;  // Set-up, evaluation's sizes, metrics and export.
  Communicator* sizes = nullptr;    // The message that precedes each training batch.
  // Over the device's memory.
  Communicator* ids = nullptr;
  Communicator* embeddings = nullptr;
  Communicator* dense = nullptr;
};

// The device and the communicators of one rank, for one attempt at a job.
class Backend {
 public:
  // Gloo carries everything.
  Backend(const RendezvousOptions& rendezvous, std::unique_ptr<Device> cpu_device);
  // NCCL carries what lies on the GPU.
  Backend(const RendezvousOptions& rendezvous, int gpu_index);

  Device& device() const { return *device_; }
  const Groups& groups() const { return groups_; }

  // After the job's last collective has finished here. Waits for the other ranks.
  void Leave() { rendezvous_.Leave(); }
  // After a failure, and before any stream is destroyed: ends collectives that wait on the GPU.
  void Abort() noexcept;

 private:
  Communicator* AddHostGroup();

  Rendezvous rendezvous_;
  std::vector<std::unique_ptr<Communicator>> host_groups_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<NcclGroups> nccl_;
  Groups groups_;
};

}  // namespace tessera
