#pragma once

// An export's `model.json`, which nobody trusts until it has been checked here.

#include <filesystem>
#include <string>
#include <string_view>

namespace tessera {

namespace v1 {
class ExportManifest;
}  // namespace v1

// The same manifest always gives the same text, with its checksum filled in.
std::string ExportManifestText(v1::ExportManifest manifest);

// Checks all but the module tree. `path` is for messages. Throws DamagedExport, and
// std::runtime_error for a newer format.
v1::ExportManifest ParseExportManifest(std::string_view text, const std::filesystem::path& path);

// The same for the one in `folder`. Also throws std::runtime_error if there is none, and
// std::system_error.
v1::ExportManifest ReadExportManifest(const std::filesystem::path& folder);

}  // namespace tessera
