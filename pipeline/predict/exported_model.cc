#include "pipeline/predict/exported_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "proto/export.pb.h"
#include "proto/job_spec.pb.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

std::shared_ptr<const ModelTree> TreeOf(const ExportReader& files) {
  try {
    return RebuildModel(files.manifest().model());
  } catch (const ModuleError& error) {
    throw std::runtime_error((files.folder() / kExportManifestName).string() + ": " + error.what());
  }
}

// Only a file that the export lists is ever opened.
void FindVocabulary(const ExportReader& files, v1::Transform& transform) {
  if (!transform.has_vocabulary()) return;
  const std::string& name = transform.vocabulary().file();
  if (std::ranges::count(files.manifest().files(), name, &v1::ExportedFile::name) == 0) {
    throw DamagedExport(files.folder() / kExportManifestName,
                        fmt::format("the vocabulary {:?} is none of the export's files", name));
  }
  transform.mutable_vocabulary()->set_file((files.folder() / name).string());
}

}  // namespace

ExportedModel::ExportedModel(const std::filesystem::path& folder)
    : files_(folder), tree_(TreeOf(files_)) {
  CheckTensors();
}

void ExportedModel::CheckTensors() const {
  const std::filesystem::path weights = files_.folder() / kExportWeightsName;
  const std::vector<KeyedTensor> needed = TensorsOf(*tree_);
  for (const KeyedTensor& keyed : needed) {
    const auto stored = files_.tensors().find(keyed.tensor.name);
    if (stored != files_.tensors().end() && stored->second.shape == keyed.tensor.shape) continue;
    throw DamagedExport(weights, fmt::format("it lacks the model's tensor {:?} of the shape {}",
                                             keyed.tensor.name, FormatShape(keyed.tensor.shape)));
  }
  const auto& tables = tree_->architecture()->embeddings().tables();
  const auto is_listed = [this](const EmbeddingBagConfig& table) {
    return std::ranges::any_of(files_.manifest().tables(), [&](const v1::ExportedTable& listed) {
      return listed.name() == table.name && listed.rows() == table.rows &&
             listed.dim() == table.dim;
    });
  };
  if (needed.size() != files_.tensors().size() ||
      std::ssize(tables) != files_.manifest().tables_size() ||
      !std::ranges::all_of(tables, is_listed)) {
    throw DamagedExport(weights, "its tensors or tables are not those of the model");
  }
}

Dtype ExportedModel::operand_dtype() const {
  return files_.manifest().dense_precision() == "bf16" ? Dtype::kBf16 : Dtype::kFp32;
}

v1::JobSpec ExportedModel::InputJob() const {
  v1::JobSpec job = tree_->Inputs();
  const v1::ExportedColumns& data = files_.manifest().data();
  *job.mutable_data()->mutable_columns() = data.columns();
  job.mutable_data()->set_label(data.label());
  job.mutable_data()->set_weight(data.weight());
  job.mutable_data()->set_group(data.group());
  if (data.has_text()) *job.mutable_data()->mutable_text() = data.text();
  // Readers learn from the heads which columns a file to score may lack.
  for (const std::string& label : data.head_labels()) {
    job.mutable_model()->mutable_graph()->add_heads()->set_label(label);
  }
  for (v1::PostprocSpec& module : *job.mutable_postproc()) {
    FindVocabulary(files_, *module.mutable_transform());
  }
  for (v1::FeatureSpec& feature : *job.mutable_features()) {
    for (v1::Transform& transform : *feature.mutable_transforms()) {
      FindVocabulary(files_, transform);
    }
  }
  return job;
}

std::vector<float> ExportedModel::ReadParameter(const std::string& key) const {
  const StoredRows& stored = files_.tensors().at(key);
  if (!stored.table.empty()) {
    throw DamagedExport(files_.folder() / kExportManifestName, "it takes " + key + " for a table");
  }
  std::vector<std::byte> bytes(stored.rows * stored.row_bytes());
  files_.Read(stored, /*first_row=*/0, bytes);
  std::vector<float> values(stored.rows * stored.columns);
  DecodeRow(stored.format, bytes.data(), values);
  return values;
}

}  // namespace tessera
