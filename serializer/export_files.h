#pragma once

// The files of an export, as names and bytes.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "serializer/file.h"

namespace tessera {

// Format 1 was the weights alone.
inline constexpr int32_t kExportFormatVersion = 2;
inline constexpr const char* kExportManifestName = "model.json";
inline constexpr const char* kExportWeightsName = "model.safetensors";
// Keys of the weights' metadata. The second names the tables' format, if they are quantized.
inline constexpr const char* kExportFormatKey = "tessera_export_format";
inline constexpr const char* kQuantizationKey = "tessera_quantization";

// A file of an export is missing, cut short or changed. what() names it and the fault.
class DamagedExport : public std::runtime_error {
 public:
  DamagedExport(const std::filesystem::path& file, const std::string& fault)
      : std::runtime_error(file.string() + ": " + fault +
                           ". The export is damaged; copy or export it again.") {}
};

// Whether it is a plain name, which can lead nowhere but into the export's folder.
bool IsExportFileName(std::string_view name);

// Takes an export's files, one after another.
class ExportSink {
 public:
  virtual ~ExportSink() = default;

  virtual void BeginFile(const std::string& name, int64_t bytes) = 0;
  virtual void Append(std::span<const std::byte> bytes) = 0;
  // With the checksum of all its bytes.
  virtual void EndFile(uint64_t checksum) = 0;
};

// XXH3-64, with seed 0, of all that has been added.
class RunningChecksum {
 public:
  RunningChecksum();
  ~RunningChecksum();

  static uint64_t Of(std::span<const std::byte> bytes);

  void Reset();
  void Add(std::span<const std::byte> bytes);
  uint64_t value() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

// As `model.json` writes it.
std::string ChecksumDigits(uint64_t checksum);

// Passes a file to `take`, a few MiB at a time, and returns the checksum of what it passed: all of
// it, or its first `most_bytes`.
uint64_t ReadThrough(const ReadOnlyFile& file,
                     const std::function<void(std::span<const std::byte>)>& take,
                     int64_t most_bytes = INT64_MAX);

}  // namespace tessera
