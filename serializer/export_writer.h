#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serializer/export_files.h"
#include "serializer/pieces.h"
#include "serializer/quantization.h"

namespace tessera {

namespace v1 {
class JobSpec;
class ModuleTree;
}  // namespace v1

// How many keys should be in memory at a time.
inline constexpr int64_t kKeysPerChunk = 1 << 19;

struct ExportTensor {
  StateTensor info;   // With the type in which it was trained.
  std::string table;  // Its name in the job. Empty for a dense parameter.
  // A keyed table's: how many of its first rows belong to an id.
  std::optional<int64_t> keys;

  // How many of its rows should be in memory at a time.
  int64_t RowsPerChunk() const;
  // The order in which the file holds tensors, whatever the tables' type.
  bool ComesBefore(const ExportTensor& other) const;
};

struct ExportVocabulary {
  std::string name_in_model;
  std::filesystem::path file;
  std::optional<uint64_t> checksum;  // Of the file that the model was trained with.
  int64_t bytes = INT64_MAX;         // Of that file. What has been added since is left out.
};

struct ExportContents {
  const v1::JobSpec& job;  // Normalized. Its `export.table_dtype` applies.
  const v1::ModuleTree& model;
  std::string job_id;
  int64_t step = 0;
  std::vector<ExportTensor> tensors;           // Sorted by ComesBefore.
  std::vector<ExportVocabulary> vocabularies;  // They may repeat.
};

// How the export of `job` stores this tensor.
RowFormat ExportedFormatOf(const ExportTensor& tensor, const v1::JobSpec& job);

// Turns a model into the files of an export, in bounded memory. Throws what the sink throws, and
// std::runtime_error if a vocabulary has changed or a value cannot be stored.
class ExportWriter {
 public:
  // Sends the vocabularies. `sink` must outlive this.
  ExportWriter(const ExportContents& contents, ExportSink& sink);
  ~ExportWriter();

  // Takes the tokens of the keyed tables' rows, all in order and before any tensor.
  void AppendKeys(std::span<const int64_t> tokens);
  // Takes the tensors' rows in order, each call some whole rows of one tensor.
  void Append(RowFormat format, std::span<const std::byte> rows);

  // Sends the manifest, which is the last file.
  void Finish();

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace tessera
