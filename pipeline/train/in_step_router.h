#pragma once

#include <span>
#include <vector>

#include "pipeline/device/buffer.h"
#include "pipeline/train/batch_slot.h"
#include "pipeline/train/shard.h"
#include "pipeline/train/size_exchange.h"

namespace tessera {

// Does for the route of Timing::kInStep what the loader does for the others. It has to wait for the
// previous step, whose weights decide which ids there are.
class InStepRouter {
 public:
  // The shard has such a route.
  InStepRouter(Device& device, const Shard& shard, const Topology& topology,
               Communicator& host_group);

  // `stream` is the one that updates the dense parameters.
  void Prepare(BatchSlot& slot, Stream& stream);

 private:
  Device& device_;
  Mirrored<Processor> processors_;
  // Each processor's parameters, on the host.
  std::vector<Buffer> copies_;
  std::vector<std::span<const float>> parameters_;
  SizeExchange sizes_;
};

}  // namespace tessera
