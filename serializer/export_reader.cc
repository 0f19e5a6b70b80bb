#include "serializer/export_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <system_error>
#include <utility>

#include "proto/export.pb.h"
#include "serializer/export_manifest.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

void CheckSize(const fs::path& path, int64_t bytes) {
  const PathStatus status = LocalFileSystem().Status(path, FileSystem::Links::kFollow);
  if (status.kind != PathStatus::Kind::kFile) throw DamagedExport(path, "it is missing");
  if (status.bytes == bytes) return;
  throw DamagedExport(path, fmt::format("it has {} bytes, not {}", status.bytes, bytes));
}

SafetensorsContents ContentsOf(const ReadOnlyFile& weights) {
  try {
    return ReadSafetensorsContents(weights);
  } catch (const std::system_error&) {
    throw;
  } catch (const std::runtime_error&) {
    throw DamagedExport(weights.path(), "it does not begin with a sound safetensors header");
  }
}

bool Holds(const TensorInfo& stored, const StoredRows& table) {
  if (!IsQuantized(table.format)) {
    return !stored.integers && RowFormatOf(stored.dtype) == table.format &&
           stored.shape == table.shape;
  }
  return stored.integers == IntegerType::kU8 &&
         stored.shape == std::vector{table.rows, table.row_bytes()};
}

// Takes the keys' tensor out of `unlisted`.
StoredKeys KeysOf(const v1::ExportedTable& table, std::map<std::string, StoredTensor>& unlisted,
                  const fs::path& weights) {
  const int64_t count = table.keys().count();
  const auto stored = unlisted.extract(table.keys().tensor());
  if (stored.empty() || stored.mapped().info.integers != IntegerType::kI64 ||
      stored.mapped().info.shape != std::vector{count} || count > table.rows()) {
    throw DamagedExport(weights, fmt::format("it lacks the keys of table {:?} as {} describes them",
                                             table.name(), kExportManifestName));
  }
  return {count, stored.mapped().offset};
}

}  // namespace

fs::path ExportAt(const fs::path& path) {
  std::error_code ignored;
  if (path.filename() == kExportManifestName || path.filename() == kExportWeightsName) {
    return path.has_parent_path() ? path.parent_path() : ".";
  }
  const bool is_job_folder = !fs::exists(path / kExportManifestName, ignored) &&
                             fs::is_directory(path / "export", ignored);
  return is_job_folder ? path / "export" : path;
}

ExportReader::ExportReader(fs::path folder)
    : folder_(std::move(folder)),
      manifest_(std::make_unique<v1::ExportManifest>(ReadExportManifest(folder_))) {
  for (const v1::ExportedFile& file : manifest_->files()) {
    CheckSize(folder_ / file.name(), file.bytes());
  }
  weights_ = std::make_unique<ReadOnlyFile>(folder_ / kExportWeightsName);
  ListTensors();
}

ExportReader::~ExportReader() = default;

void ExportReader::ListTensors() {
  std::map<std::string, StoredTensor> unlisted = ContentsOf(*weights_).tensors;
  for (const v1::ExportedTable& table : manifest_->tables()) {
    StoredRows rows = {.shape = {table.rows(), table.dim()},
                       .table = table.name(),
                       .format = RowFormatNamed(table.dtype()).value(),
                       .rows = table.rows(),
                       .columns = table.dim()};
    const auto stored = unlisted.extract(table.tensor());
    if (stored.empty() || !Holds(stored.mapped().info, rows)) {
      throw DamagedExport(weights_->path(), fmt::format("it lacks table {:?} as {} describes it",
                                                        table.name(), kExportManifestName));
    }
    rows.offset = stored.mapped().offset;
    if (table.has_keys()) rows.keys = KeysOf(table, unlisted, weights_->path());
    tensors_[table.tensor()] = std::move(rows);
  }
  for (const auto& [name, stored] : unlisted) {
    if (stored.info.integers) {
      throw DamagedExport(weights_->path(), fmt::format("tensor {:?} holds no floats", name));
    }
    tensors_[name] = {.shape = stored.info.shape,
                      .format = RowFormatOf(stored.info.dtype),
                      .rows = StoredBytes(stored.info) / SizeOf(stored.info.dtype),
                      .offset = stored.offset};
  }
}

const StoredRows& ExportReader::Table(const std::string& name) const {
  constexpr size_t kMostNamesShown = 50;
  std::vector<std::string> names;
  for (const v1::ExportedTable& table : manifest_->tables()) {
    if (table.name() == name) return tensors_.at(table.tensor());
    if (names.size() < kMostNamesShown) names.push_back(table.name());
  }
  throw std::invalid_argument(fmt::format(
      "{}: there is no table {:?}. There are {}{}.", folder_.string(), name, fmt::join(names, ", "),
      std::ssize(names) < manifest_->tables_size() ? " and more; see `tessera inspect`" : ""));
}

void ExportReader::Read(const StoredRows& tensor, int64_t first_row,
                        std::span<std::byte> bytes) const {
  weights_->Read(tensor.offset + first_row * tensor.row_bytes(), bytes);
}

void ExportReader::ReadKeys(const StoredRows& table, int64_t first_row,
                            std::span<uint64_t> tokens) const {
  weights_->Read(table.keys.value().offset + first_row * int64_t{sizeof(uint64_t)},
                 std::as_writable_bytes(tokens));
}

void ExportReader::Verify(const std::function<void()>& on_progress) const {
  for (const v1::ExportedFile& listed : manifest_->files()) {
    const ReadOnlyFile file(folder_ / listed.name());
    const uint64_t checksum = ReadThrough(file, [&](std::span<const std::byte>) { on_progress(); });
    if (ChecksumDigits(checksum) != listed.checksum()) {
      throw DamagedExport(file.path(), "it does not match its checksum");
    }
  }
}

}  // namespace tessera
