#pragma once

// Which of a job's checkpoints there are, and which may go.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "serializer/file_system.h"
#include "serializer/manifest_outline.h"

namespace tessera {

// The N of "step-N".
std::optional<int64_t> StepOfCheckpointName(std::string_view name);

// The folders `step-N` in a folder, newest first. Links are not among them.
std::vector<std::filesystem::path> CheckpointsIn(const std::filesystem::path& folder,
                                                 FileSystem& files);

// Throws DamagedCheckpoint unless every part is there, with its size.
void RequireParts(const ManifestOutline& outline, FileSystem& files);

// Calls `remove` for each checkpoint that may go, dependents before their bases, with readers
// locked out. These stay: all down to the `keep`th that looks whole, `spared`, those that are being
// read, and the bases of all that stay. So do two full ones, if `keep` is above 1.
// `checkpoints` are newest first.
void RetireCheckpoints(const std::vector<std::filesystem::path>& checkpoints, int keep,
                       const std::filesystem::path& spared, FileSystem& files,
                       const std::function<void(const std::filesystem::path&)>& remove);

}  // namespace tessera
