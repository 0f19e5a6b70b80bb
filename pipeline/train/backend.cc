#include "pipeline/train/backend.h"

#include <stdexcept>
#include <utility>

#include "pipeline/device/cuda_device.h"

namespace tessera {

Backend::Backend(const RendezvousOptions& rendezvous, std::unique_ptr<Device> cpu_device)
    : rendezvous_(rendezvous), device_(std::move(cpu_device)) {
  groups_ = {AddHostGroup(), AddHostGroup(), AddHostGroup(), AddHostGroup(), AddHostGroup()};
}

Backend::Backend(const RendezvousOptions& rendezvous, int gpu_index) : rendezvous_(rendezvous) {
  groups_ = {.control = AddHostGroup(), .sizes = AddHostGroup()};
  device_ = OpenCudaDevice(gpu_index, [this, timeout = rendezvous.timeout](auto waited) {
    if (nccl_) nccl_->Check(waited);
    if (waited > timeout) {
      throw std::runtime_error(
          "the GPU did not finish its work within parallel.timeout_seconds. Check it with "
          "nvidia-smi, or raise the limit.");
    }
  });
  if (rendezvous.size > 1) {
    nccl_ = NewNcclGroups(*groups_.control, rendezvous.local_address, rendezvous.timeout);
  }
  for (Communicator** group : {&groups_.ids, &groups_.embeddings, &groups_.dense}) {
    *group = nccl_ ? &nccl_->Add() : AddHostGroup();
  }
}

void Backend::Abort() noexcept {
  if (nccl_) nccl_->Abort();
}

Communicator* Backend::AddHostGroup() {
  return host_groups_.emplace_back(rendezvous_.NewGroup()).get();
}

}  // namespace tessera
