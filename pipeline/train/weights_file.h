#pragma once

// A model's weights as one safetensors file of whole tensors. They pass through the host a few MiB
// at a time, so no rank ever holds a second copy of a table.

#include <filesystem>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/device/device.h"
#include "pipeline/train/shard.h"

namespace tessera {

// Reads this rank's parts, converting between float types. The file holds exactly these tensors,
// or all of them under "model.", as TorchRec's DLRMTrain names them.
void LoadWeights(const std::filesystem::path& path, const std::vector<ShardedTensor>& tensors,
                 Device& device, Stream& stream);

// Every rank calls it, and rank 0 writes the first replica's weights. The file appears whole or not
// at all, and never with a value that is not finite.
void SaveWeights(const std::filesystem::path& path, std::vector<ShardedTensor> tensors,
                 const Topology& topology, Device& device, Stream& stream, Communicator& everyone);

}  // namespace tessera
