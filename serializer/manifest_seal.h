#pragma once

// A manifest's first member is its format's version and its last is its checksum, so that both are
// checked before any JSON is parsed.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace tessera {

inline constexpr int64_t kMaxManifestBytes = int64_t{256} << 20;

// Adds the checksum to a JSON object.
std::string SealManifest(std::string_view json);

// Throws NewerCheckpointFormat or DamagedCheckpoint, which name `checkpoint`.
void CheckManifestSeal(std::string_view text, const std::filesystem::path& checkpoint);

}  // namespace tessera
