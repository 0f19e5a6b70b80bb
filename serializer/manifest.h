#pragma once

// A checkpoint's `manifest.json`, which nobody trusts until it has been checked here.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "serializer/checkpoint_errors.h"
#include "serializer/file_system.h"
#include "serializer/pieces.h"

namespace tessera {

namespace v1 {
class CheckpointManifest;
}  // namespace v1

inline constexpr int32_t kCheckpointFormatVersion = 1;
inline constexpr std::string_view kManifestName = "manifest.json";
// How many checkpoints a chain may have, the full one included.
inline constexpr int kMaxChainLength = 1024;

// "step-N", the name of a checkpoint's folder.
std::string CheckpointName(int64_t step);

// Reads and checks the manifest in a checkpoint's folder, and nothing else. Throws
// DamagedCheckpoint, also if there is none; NewerCheckpointFormat; and std::system_error.
v1::CheckpointManifest ReadManifest(const std::filesystem::path& checkpoint,
                                    FileSystem& files = LocalFileSystem());

// The same for the file's text. `checkpoint` is for messages.
v1::CheckpointManifest ParseManifest(std::string_view text,
                                     const std::filesystem::path& checkpoint);

// The file's text, with its checksum. Throws std::invalid_argument if ParseManifest would refuse
// it.
std::string ManifestText(const v1::CheckpointManifest& manifest);

// Of a manifest that has been checked.
std::vector<StateTensor> TensorsOf(const v1::CheckpointManifest& manifest);
// The size of its own parts.
int64_t PartBytesOf(const v1::CheckpointManifest& manifest);

}  // namespace tessera
