#include "pipeline/train/in_step_router.h"

namespace tessera {

InStepRouter::InStepRouter(Device& device, const Shard& shard, const Topology& topology,
                           Communicator& host_group)
    : device_(device),
      processors_(shard.ProcessorsOf(shard.routes.size() - 1)),
      sizes_(std::span(shard.routes).last(1), topology, host_group) {
  for (const Processor& processor : std::span(processors_.host, processors_.size)) {
    const Buffer& copy =
        copies_.emplace_back(device, processor.size * sizeof(float), Memory::kStaging);
    parameters_.emplace_back(copy.data<float>(), processor.size);
  }
}

void InStepRouter::Prepare(BatchSlot& slot, Stream& stream) {
  RunAndWait(device_, stream, [this](StreamHandle handle) {
    for (size_t index = 0; index < copies_.size(); ++index) {
      device_.Copy(processors_.host[index].parameters, copies_[index].data(),
                   parameters_[index].size_bytes(), handle);
    }
  });
  const std::span part = std::span(slot.sparse).last(1);
  part.front().Pack(slot.batch.sparse, parameters_);
  sizes_.Trade({.share = {.samples = slot.batch.size}}, part);
  sizes_.Describe(part);
}

}  // namespace tessera
