#pragma once

#include <filesystem>
#include <string>

namespace tessera {

namespace v1 {
class Inspection;
}  // namespace v1

// Damage is noted in the result. Throws std::runtime_error if `path` holds nothing to describe.
v1::Inspection Inspect(const std::filesystem::path& path, bool verify);

// The export's entry in that, as JSON.
std::string ExportSummaryJson(const std::filesystem::path& folder);

}  // namespace tessera
