#pragma once

// A model's weights as one safetensors file of whole tensors. They pass through the host a few MiB
// at a time, so no rank ever holds a second copy of a table. `beat` is called for each such chunk.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/device/device.h"
#include "pipeline/train/sharded_tensor.h"
#include "pipeline/train/topology.h"

namespace tessera {

namespace v1 {
class JobSpec;
class ModuleTree;
}  // namespace v1

// Reads this rank's parts, from any type that an export can have. The file holds exactly these
// tensors, or all of them under "model.", as TorchRec's DLRMTrain names them.
void LoadWeights(const std::filesystem::path& path, const std::vector<ShardedTensor>& tensors,
                 Device& device, Stream& stream, const std::function<void()>& beat);

struct ExportRequest {
  const v1::JobSpec& job;
  const v1::ModuleTree& model;
  int64_t step = 0;
  std::string job_id;
  // As they were when training read them, one for each of VocabularyFilesOf(job).
  std::vector<uint64_t> vocabulary_checksums;
};

// Every rank calls it, and rank 0 writes the first replica's model into a new `folder`. That is
// left whole and durable or not at all, and never with a value that is not finite.
void SaveExport(const std::filesystem::path& folder, std::vector<ShardedTensor> tensors,
                const ExportRequest& request, const Topology& topology, Device& device,
                Stream& stream, Communicator& everyone, const std::function<void()>& beat);

}  // namespace tessera
