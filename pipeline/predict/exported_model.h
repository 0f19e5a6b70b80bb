#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/model/model_tree.h"
#include "serializer/export_reader.h"

namespace tessera {

// An export whose module tree has been rebuilt, and found to have exactly the stored tensors.
// Throws as ExportReader does.
class ExportedModel {
 public:
  explicit ExportedModel(const std::filesystem::path& folder);

  const ExportReader& files() const { return files_; }
  const ModelTree& tree() const { return *tree_; }
  // What the dense layers' matrix products read.
  Dtype operand_dtype() const;

  // As much of the model's job as a Dataset needs, with the export's own vocabularies.
  v1::JobSpec InputJob() const;
  // All elements of the dense parameter with this key.
  std::vector<float> ReadParameter(const std::string& key) const;

 private:
  void CheckTensors() const;

  ExportReader files_;
  std::shared_ptr<const ModelTree> tree_;
};

}  // namespace tessera
