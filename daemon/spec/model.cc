// Whether a model's layers fit its features.

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/model_fields.h"
#include "daemon/spec/names.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"
#include "pipeline/model/layer.h"
#include "pipeline/model/model_spec_error.h"
#include "pipeline/model/model_tree.h"

namespace tessera {
namespace {

constexpr int32_t kDefaultDeepFmWidth = 64;

struct PresetInputs {
  int64_t dense = 0;
  int64_t sparse = 0;
  int32_t dim = 0;
};

PresetInputs PresetInputsOf(const v1::JobSpec& job) {
  PresetInputs inputs;
  for (int index = 0; index < job.features_size(); ++index) {
    const v1::FeatureSpec& feature = job.features(index);
    if (!feature.has_embedding()) {
      inputs.dense += feature.columns_size();
      continue;
    }
    const int32_t dim = feature.embedding().dim();
    if (feature.embedding().pooling() == v1::EmbeddingSpec::NONE) {
      throw SpecError(ElementPath("features", index) + ".embedding.pooling",
                      "it makes a sequence, but this model takes one vector for each feature. Use "
                      "sum or mean, or a graph with a pool or target_attention block.");
    }
    if (inputs.sparse > 0 && dim != inputs.dim) {
      throw SpecError(ElementPath("features", index) + ".embedding.dim",
                      fmt::format("it is {}, but the tables above have {}, and the model needs one "
                                  "dimension for all. Make them equal.",
                                  dim, inputs.dim));
    }
    inputs.dim = dim;
    inputs.sparse += feature.columns_size();
  }
  return inputs;
}

void CheckLayer(int64_t inputs, int64_t outputs, const std::string& field) {
  CheckCount(field, outputs, 1, kMaxLayerWidth);
  try {
    CheckWeightCount(std::max<int64_t>(inputs, 1), outputs);
  } catch (const ModuleError& error) {
    throw SpecError(field, error.what());
  }
}

void CheckLayers(int64_t inputs, const LayerWidths& widths, const std::string& field) {
  CheckWidths(widths, field);
  for (int index = 0; index < widths.size(); ++index) {
    CheckLayer(index == 0 ? inputs : widths[index - 1], widths[index], ElementPath(field, index));
  }
}

void NormalizeBottom(LayerWidths& bottom, const PresetInputs& inputs, const std::string& field) {
  if (bottom.empty() && inputs.dense == 0) bottom.Add(inputs.dim);
  if (bottom.empty()) {
    throw SpecError(field, fmt::format("it is missing. List the layers' widths, such as [64, {}].",
                                       inputs.dim));
  }
  CheckLayers(inputs.dense, bottom, field);
  if (*bottom.rbegin() == inputs.dim) return;
  throw SpecError(field, fmt::format("the last width is {}, but must equal the embeddings' dim. "
                                     "End the list with {}.",
                                     *bottom.rbegin(), inputs.dim));
}

void CheckTop(const LayerWidths& top, int64_t inputs, const std::string& field) {
  CheckLayers(inputs, top, field);
  if (top.size() < 2) {
    throw SpecError(field, "it needs at least two layers. List their widths, such as [64, 1].");
  }
  if (*top.rbegin() == 1) return;
  throw SpecError(field, fmt::format("the last width is {}, but the model gives one score. End the "
                                     "list with 1.",
                                     *top.rbegin()));
}

void NormalizeDlrm(v1::ModelSpec::Dlrm& dlrm, const PresetInputs& inputs) {
  const int64_t pairs = inputs.sparse * (inputs.sparse + 1) / 2;
  NormalizeBottom(*dlrm.mutable_bottom(), inputs, "model.dlrm.bottom");
  CheckTop(dlrm.top(), inputs.dim + pairs, "model.dlrm.top");
}

void NormalizeDcn(v1::ModelSpec::DcnV2& dcn, const PresetInputs& inputs) {
  const int64_t width = (inputs.sparse + 1) * inputs.dim;
  NormalizeBottom(*dcn.mutable_bottom(), inputs, "model.dcn_v2.bottom");
  CheckCount("model.dcn_v2.cross_layers", dcn.cross_layers(), 1, kMaxLayers);
  CheckLayer(width, dcn.rank(), "model.dcn_v2.rank");
  CheckTop(dcn.top(), width, "model.dcn_v2.top");
}

void NormalizeDeepFm(v1::ModelSpec::DeepFm& deepfm, const PresetInputs& inputs) {
  if (deepfm.hidden() == 0) deepfm.set_hidden(kDefaultDeepFmWidth);
  if (deepfm.deep() == 0) deepfm.set_deep(kDefaultDeepFmWidth);
  CheckLayer(std::max<int64_t>(inputs.dense, inputs.dim), deepfm.hidden(), "model.deepfm.hidden");
  CheckLayer((inputs.sparse + 1) * inputs.dim, deepfm.deep(), "model.deepfm.deep");
}

// Its file is not read here, since the job's paths have not been allowed yet.
void CheckExported(const v1::JobSpec& job) {
  const v1::ModelSpec::Exported& exported = job.model().exported();
  if (exported.file().empty()) {
    throw SpecError("model.exported.file",
                    "it is missing. Name the file that tessera.exported.save wrote.");
  }
  if (job.train().dense_precision() == v1::TrainSpec::BF16) {
    throw SpecError("train.dense_precision",
                    "an exported module computes in the types that it was saved with. Remove this "
                    "field.");
  }
  for (int index = 0; index < exported.heads_size(); ++index) {
    if (exported.heads(index).input().empty()) continue;
    throw SpecError(ElementPath("model.exported.heads", index) + ".input",
                    "only a graph's heads have one. An exported module's take its outputs in "
                    "order, or by their names from a dict. Remove it.");
  }
}

}  // namespace

void NormalizeModel(v1::JobSpec& job) {
  const auto sparse = std::ranges::find_if(job.features(), &v1::FeatureSpec::has_embedding);
  if (sparse == job.features().end()) {
    throw SpecError("features",
                    "there is no sparse feature. Add one, such as {columns: [user_id], transforms: "
                    "[hash], embedding: {rows: 100000, dim: 16}}.");
  }
  v1::ModelSpec& model = *job.mutable_model();
  switch (model.kind_case()) {
    case v1::ModelSpec::kDlrm:
      return NormalizeDlrm(*model.mutable_dlrm(), PresetInputsOf(job));
    case v1::ModelSpec::kDcnV2:
      return NormalizeDcn(*model.mutable_dcn_v2(), PresetInputsOf(job));
    case v1::ModelSpec::kDeepfm:
      return NormalizeDeepFm(*model.mutable_deepfm(), PresetInputsOf(job));
    case v1::ModelSpec::kTwoTower:
      return NormalizeTwoTower(*model.mutable_two_tower());
    case v1::ModelSpec::kGraph:
      return NormalizeGraph(*model.mutable_graph());
    case v1::ModelSpec::kExported:
      return CheckExported(job);
    case v1::ModelSpec::KIND_NOT_SET:
      throw SpecError("model", fmt::format("it is missing. Add one, such as model: {{dlrm: "
                                           "{{bottom: [64, {}], top: [64, 1]}}}}.",
                                           sparse->embedding().dim()));
  }
}

void CheckModelShapes(const v1::JobSpec& job) {
  if (!job.model().has_graph() && !job.model().has_two_tower()) return;
  try {
    TensorsOf(*ModelTreeOf(job));  // Refuses keys that clash.
  } catch (const ModelSpecError& error) {
    const auto& [typed, known] = error.unknown();
    if (known.empty()) throw SpecError(error.field(), error.what());
    throw SpecError(error.field(),
                    fmt::format("{} Did you mean {:?}?", error.what(), NearestName(typed, known)));
  } catch (const ModuleError& error) {
    throw SpecError("model", error.what());
  }
}

}  // namespace tessera
