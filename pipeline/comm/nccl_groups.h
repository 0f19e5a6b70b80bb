#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/comm/communicator.h"

namespace tessera {

// A rank's NCCL communicators, on the calling thread's GPU. They stand and fall together: one that
// waits for a lost peer blocks the streams of the others.
//
// One thread issues all their collectives, in the same order on every rank, and NCCL keeps that
// order on the GPU (NCCL_LAUNCH_ORDER_IMPLICIT).
class NcclGroups {
 public:
  virtual ~NcclGroups() = default;

  // A new communicator that belongs to this object, as in Rendezvous::NewGroup.
  virtual Communicator& Add(const std::vector<int>& members) = 0;

  // Throws PeerError if one of them has failed in the background, or if `waited` is too long.
  virtual void Check(std::chrono::duration<double> waited) = 0;

  // Closes them all, which also ends collectives that are still waiting on the GPU. After a job
  // that went well, every rank's streams must be idle first. Destruction does the same.
  virtual void Abort() noexcept = 0;
};

// `host_group` carries the set-up, and outlives the result. NCCL's own sockets use the interface of
// `local_address`, unless NCCL_SOCKET_IFNAME is set. Throws in a build without CUDA.
std::unique_ptr<NcclGroups> NewNcclGroups(Communicator& host_group,
                                          const std::string& local_address,
                                          std::chrono::milliseconds timeout);

}  // namespace tessera
