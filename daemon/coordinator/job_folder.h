#pragma once

#include <filesystem>
#include <string_view>

namespace tessera {

// `tessera train` holds an exclusive flock on this file in its job's folder.
inline constexpr std::string_view kTrainLockName = ".train.lock";

bool IsClaimedByTrain(const std::filesystem::path& folder);

// Throws std::runtime_error unless `folder` is a writable folder, or could be made one.
void CheckFolderUsable(const std::filesystem::path& folder);

// Makes `folder` and its parents, if need be. Throws std::runtime_error unless it is then writable.
void MakeFolder(const std::filesystem::path& folder);

// Afterwards, even after a power cut, `file` holds either all of `contents` or what it held before.
// Throws std::runtime_error.
void ReplaceFile(const std::filesystem::path& file, std::string_view contents);

}  // namespace tessera
