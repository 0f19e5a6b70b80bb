#include "serializer/export_sources.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <vector>

#include "proto/checkpoint.pb.h"
#include "proto/export.pb.h"
#include "proto/job_schema.h"
#include "serializer/export_writer.h"

namespace tessera {
namespace {

bool IsWeights(const StateTensor& tensor) {
  return !tensor.name.starts_with("optimizer.state.") &&
         !tensor.name.starts_with("pipeline.state.");
}

// Empty for a dense parameter.
std::string TableOf(const std::string& key) {
  constexpr std::string_view kBefore = ".embedding_bags.";
  constexpr std::string_view kAfter = ".weight";
  const size_t place = key.find(kBefore);
  if (place == std::string::npos || !key.ends_with(kAfter)) return "";
  const size_t begin = place + kBefore.size();
  return key.substr(begin, key.size() - kAfter.size() - begin);
}

std::vector<ExportVocabulary> VocabulariesOf(const CheckpointReader& checkpoint,
                                             const v1::JobSpec& job) {
  const v1::TrainingRecord& record = checkpoint.manifest().training();
  const std::vector<std::string> names = VocabularyFilesOf(record.spec());
  const std::vector<std::string> files = VocabularyFilesOf(job);
  if (names.size() != files.size() || record.vocabularies_size() != std::ssize(files)) {
    throw DamagedCheckpoint(checkpoint.path(),
                            checkpoint.path().string() + " does not list the job's vocabularies.");
  }
  std::vector<ExportVocabulary> vocabularies;
  vocabularies.reserve(files.size());
  for (size_t index = 0; index < files.size(); ++index) {
    const v1::InputDigest& digest = record.vocabularies(static_cast<int>(index));
    vocabularies.push_back({names[index], files[index], digest.checksum(), digest.bytes()});
  }
  return vocabularies;
}

Dtype DtypeOf(v1::EmbeddingSpec::Dtype dtype) {
  if (dtype == v1::EmbeddingSpec::FP16) return Dtype::kFp16;
  return dtype == v1::EmbeddingSpec::BF16 ? Dtype::kBf16 : Dtype::kFp32;
}

std::vector<ExportTensor> TensorsAsTrained(const ExportReader& exported, const v1::JobSpec& job) {
  std::map<std::string, Dtype> dtypes;
  for (const TableSchema& table : SchemaOf(job).tables) {
    dtypes[table.name] = DtypeOf(table.dtype);
  }
  std::vector<ExportTensor> tensors;
  for (const auto& [key, stored] : exported.tensors()) {
    const Dtype dtype = dtypes.contains(stored.table) ? dtypes[stored.table] : Dtype::kFp32;
    const ExportTensor& tensor = tensors.emplace_back(
        StateTensor{key, stored.shape, dtype, stored.rows, stored.columns}, stored.table);
    const bool is_exact = stored.format == RowFormat::kFp32 || stored.format == RowFormatOf(dtype);
    if (is_exact || stored.format == ExportedFormatOf(tensor, job)) continue;
    throw std::runtime_error(fmt::format(
        "the job has no checkpoint of its last step, and {0} has table \"{1}\" only as {2}. Ask "
        "for {2}.",
        exported.folder().string(), stored.table, RowFormatName(stored.format)));
  }
  return tensors;
}

// read(tensor, first row, rows, bytes) fills and resizes `bytes`, and returns their format.
template <typename Reader>
void WriteAll(ExportContents contents, ExportSink& sink, const Reader& read) {
  std::ranges::sort(contents.tensors, &ExportTensor::ComesBefore);
  ExportWriter writer(contents, sink);
  std::vector<std::byte> bytes;
  for (const ExportTensor& tensor : contents.tensors) {
    for (int64_t row = 0; row < tensor.info.rows; row += tensor.RowsPerChunk()) {
      const int64_t rows = std::min(tensor.RowsPerChunk(), tensor.info.rows - row);
      const RowFormat format = read(tensor.info, row, rows, bytes);
      writer.Append(format, bytes);
    }
  }
  writer.Finish();
}

}  // namespace

void ExportCheckpoint(const CheckpointReader& checkpoint, const v1::JobSpec& job,
                      const std::string& job_id, ExportSink& sink) {
  const v1::CheckpointManifest& manifest = checkpoint.manifest();
  ExportContents contents = {job, manifest.training().model(), job_id, manifest.step()};
  contents.vocabularies = VocabulariesOf(checkpoint, job);
  for (const StateTensor& tensor : checkpoint.tensors()) {
    if (IsWeights(tensor)) contents.tensors.push_back({tensor, TableOf(tensor.name)});
  }
  const auto read = [&](const StateTensor& tensor, int64_t row, int64_t rows,
                        std::vector<std::byte>& bytes) {
    bytes.resize(rows * tensor.columns * SizeOf(tensor.dtype));
    checkpoint.Read(tensor.name, {row, row + rows, 0, tensor.columns}, /*replica=*/std::nullopt,
                    tensor.dtype, bytes);
    return RowFormatOf(tensor.dtype);
  };
  WriteAll(std::move(contents), sink, read);
}

void ExportAgain(const ExportReader& exported, const v1::JobSpec& job, ExportSink& sink) {
  const v1::ExportManifest& manifest = exported.manifest();
  ExportContents contents = {job, manifest.model(), manifest.job_id(), manifest.step(),
                             TensorsAsTrained(exported, job)};
  for (const v1::ExportedFile& file : manifest.files()) {
    if (file.name() == kExportWeightsName) continue;
    contents.vocabularies.push_back({file.name(), exported.folder() / file.name(),
                                     std::stoull(file.checksum(), nullptr, /*base=*/16)});
  }
  const auto read = [&](const StateTensor& tensor, int64_t row, int64_t rows,
                        std::vector<std::byte>& bytes) {
    const StoredRows& stored = exported.tensors().at(tensor.name);
    bytes.resize(rows * stored.row_bytes());
    exported.Read(stored, row, bytes);
    return stored.format;
  };
  WriteAll(std::move(contents), sink, read);
}

}  // namespace tessera
