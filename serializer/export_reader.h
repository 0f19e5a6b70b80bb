#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serializer/export_files.h"
#include "serializer/file.h"
#include "serializer/quantization.h"

namespace tessera {

namespace v1 {
class ExportManifest;
}  // namespace v1

// The tokens of the ids that have a keyed table's first rows.
struct StoredKeys {
  int64_t count = 0;
  int64_t offset = 0;  // In the weights' file.
};

// A tensor of an export, as rows: a table's own, or one for each element.
struct StoredRows {
  std::vector<int64_t> shape;  // Of its values, also if it is quantized.
  std::string table;           // Its name in the job. Empty for a dense parameter.
  RowFormat format = RowFormat::kFp32;
  int64_t rows = 0;
  int64_t columns = 1;
  int64_t offset = 0;  // In the weights' file.
  std::optional<StoredKeys> keys;

  int64_t row_bytes() const { return RowBytes(format, columns); }
};

// The export that a user's path stands for: itself, the one that it is a file of, or a job's.
std::filesystem::path ExportAt(const std::filesystem::path& path);

// Thread-safe. Throws DamagedExport; std::runtime_error if the folder holds no export, or one of
// another format; and std::system_error where the file system fails.
class ExportReader {
 public:
  // Checks the manifest, the files' sizes and the weights' header, and reads no more than that.
  explicit ExportReader(std::filesystem::path folder);
  ~ExportReader();

  const std::filesystem::path& folder() const { return folder_; }
  const v1::ExportManifest& manifest() const { return *manifest_; }
  // By key.
  const std::map<std::string, StoredRows>& tensors() const { return tensors_; }
  // Throws std::invalid_argument, with the tables' names, if there is none.
  const StoredRows& Table(const std::string& name) const;

  // Fills `bytes` with whole rows, as they are stored.
  void Read(const StoredRows& tensor, int64_t first_row, std::span<std::byte> bytes) const;
  // Fills `tokens` with those of a keyed table's rows.
  void ReadKeys(const StoredRows& table, int64_t first_row, std::span<uint64_t> tokens) const;

  // Checks every byte of the files that now have the export's names, and so also finds out if it
  // was replaced since it was opened. Calls `on_progress`, which may throw, every few MiB.
  void Verify(const std::function<void()>& on_progress = [] {}) const;

 private:
  void ListTensors();

  std::filesystem::path folder_;
  std::unique_ptr<const v1::ExportManifest> manifest_;
  std::unique_ptr<const ReadOnlyFile> weights_;
  std::map<std::string, StoredRows> tensors_;
};

}  // namespace tessera
