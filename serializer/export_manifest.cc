#include "serializer/export_manifest.h"

#include <fmt/format.h>
#include <google/protobuf/json/json.h>
#include <nlohmann/json.hpp>

#include <set>
#include <stdexcept>

#include "proto/export.pb.h"
#include "proto/message_json.h"
#include "serializer/export_files.h"
#include "serializer/quantization.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// Far above the manifest of the largest job that is accepted.
constexpr int64_t kLargestManifestBytes = 256 << 20;
constexpr int kMaxDepth = 32;
constexpr int64_t kMostColumns = int64_t{1} << 24;

uint64_t ChecksumOfText(std::string_view text) {
  return RunningChecksum::Of(std::as_bytes(std::span(text)));
}

// Comes first, since a later format may have changed all else.
void CheckVersion(std::string_view text, const fs::path& path) {
  const auto keep_top_level = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) throw DamagedExport(path, "it nests too deeply");
    return depth <= 1;
  };
  const Json top = Json::parse(text, keep_top_level, /*allow_exceptions=*/false);
  if (!top.is_object()) throw DamagedExport(path, "it is not a whole JSON object");
  const auto version = top.find("format_version");
  if (version == top.end() || !version->is_number_unsigned() || *version < kExportFormatVersion) {
    throw DamagedExport(path, "it has no format_version that an export could have");
  }
  if (*version == kExportFormatVersion) return;
  throw std::runtime_error(
      fmt::format("{}: the export has format {}, but this release reads only up to {}. Use a newer "
                  "Tessera.",
                  path.string(), version->dump(), kExportFormatVersion));
}

void CheckChecksum(std::string text, const std::string& digits, const fs::path& path) {
  if (digits.empty()) return;
  if (const size_t place = text.find(digits); place != std::string::npos) {
    text.replace(place, digits.size(), ChecksumDigits(0));
  }
  if (ChecksumDigits(ChecksumOfText(text)) == digits) return;
  throw DamagedExport(path,
                      "it does not match its checksum (if you edited it, remove that field too)");
}

void CheckFiles(const v1::ExportManifest& manifest, const fs::path& path) {
  std::set<std::string> names = {kExportManifestName};
  for (const v1::ExportedFile& file : manifest.files()) {
    if (IsExportFileName(file.name()) && names.insert(file.name()).second) continue;
    throw DamagedExport(
        path,
        fmt::format("it lists the file {:?}, which is no plain name or comes twice", file.name()));
  }
  if (!names.contains(kExportWeightsName)) {
    throw DamagedExport(path, fmt::format("it does not list {}", kExportWeightsName));
  }
}

void CheckTables(const v1::ExportManifest& manifest, const fs::path& path) {
  std::set<std::string> names;
  std::set<std::string> tensors;
  for (const v1::ExportedTable& table : manifest.tables()) {
    const bool is_new = names.insert(table.name()).second && tensors.insert(table.tensor()).second;
    const bool has_size = table.rows() > 0 && table.dim() > 0 && table.dim() <= kMostColumns;
    if (is_new && has_size && !table.name().empty() && RowFormatNamed(table.dtype())) continue;
    throw DamagedExport(
        path, fmt::format("table {:?} comes twice, or has no possible size or type", table.name()));
  }
}

[[noreturn]] void ExplainMissingManifest(const fs::path& folder) {
  if (!fs::is_regular_file(folder / kExportWeightsName)) {
    throw std::runtime_error(
        fmt::format("{}: there is no export here. Name a folder with {} and {}, such as a job's "
                    "export/ or one that `tessera export` wrote.",
                    folder.string(), kExportManifestName, kExportWeightsName));
  }
  auto metadata = ReadSafetensorsContents(ReadOnlyFile(folder / kExportWeightsName)).metadata;
  if (!metadata[kExportFormatKey].empty() && metadata[kExportFormatKey] != "1") {
    throw DamagedExport(folder / kExportManifestName, "it is missing");
  }
  throw std::runtime_error(fmt::format(
      "{}: {}, without the {} that describes the model and its features. To get one, run the "
      "model's job with these weights as init.weights, learning rates of 0 and one step.",
      folder.string(),
      metadata[kExportFormatKey].empty() ? "this holds only weights"
                                         : "this export has format 1, which is only the weights",
      kExportManifestName));
}

}  // namespace

std::string ExportManifestText(v1::ExportManifest manifest) {
  manifest.set_checksum(ChecksumDigits(0));
  // Protobuf prints a map's keys in any order. Sorted, the checksum also comes first.
  std::string text = Json::parse(ToJson(manifest, JsonLayout::kOneLine)).dump(1) + '\n';
  const std::string digits = ChecksumDigits(ChecksumOfText(text));
  return text.replace(text.find(manifest.checksum()), digits.size(), digits);
}

v1::ExportManifest ParseExportManifest(std::string_view text, const fs::path& path) {
  CheckVersion(text, path);
  v1::ExportManifest manifest;
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(text, &manifest, options);
  if (!status.ok()) {
    throw DamagedExport(path, "it is no manifest (" + std::string(status.message()) + ")");
  }
  CheckChecksum(std::string(text), manifest.checksum(), path);
  CheckFiles(manifest, path);
  CheckTables(manifest, path);
  if (manifest.dense_precision() != "fp32" && manifest.dense_precision() != "bf16") {
    throw DamagedExport(path, "its dense_precision is neither fp32 nor bf16");
  }
  return manifest;
}

v1::ExportManifest ReadExportManifest(const fs::path& folder) {
  const fs::path path = folder / kExportManifestName;
  if (!fs::exists(path)) ExplainMissingManifest(folder);
  const ReadOnlyFile file(path);
  if (file.size() > kLargestManifestBytes) throw DamagedExport(path, "it is far too large");
  std::string text(file.size(), '\0');
  file.Read(0, std::as_writable_bytes(std::span(text)));
  return ParseExportManifest(text, path);
}

}  // namespace tessera
