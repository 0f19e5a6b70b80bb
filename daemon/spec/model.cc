// Whether a model's layers fit its features.

#include <fmt/format.h>

#include <string>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using Widths = google::protobuf::RepeatedField<int32_t>;

constexpr int kMaxLayers = 100;
constexpr int64_t kMaxWidth = int64_t{1} << 20;
// Matrix libraries count in 32 bits.
constexpr int64_t kMaxWeightsInLayer = (int64_t{1} << 31) - 1;

struct ModelInputs {
  int64_t dense = 0;
  int64_t sparse = 0;
  int32_t dim = 0;
};

ModelInputs InputsOf(const v1::JobSpec& job) {
  ModelInputs inputs;
  for (int index = 0; index < job.features_size(); ++index) {
    const v1::FeatureSpec& feature = job.features(index);
    if (!feature.has_embedding()) {
      inputs.dense += feature.columns_size();
      continue;
    }
    const int32_t dim = feature.embedding().dim();
    if (inputs.sparse > 0 && dim != inputs.dim) {
      throw SpecError(ElementPath("features", index) + ".embedding.dim",
                      fmt::format("it is {}, but the tables above have {}, and the model needs one "
                                  "dimension for all. Make them equal.",
                                  dim, inputs.dim));
    }
    inputs.dim = dim;
    inputs.sparse += feature.columns_size();
  }
  if (inputs.sparse == 0) {
    throw SpecError("features",
                    "there is no sparse feature. Add one, such as {columns: [user_id], transforms: "
                    "[hash], embedding: {rows: 100000, dim: 16}}.");
  }
  if (inputs.dense == 0) {
    throw SpecError("features",
                    "there is no dense feature for the model's bottom layers. Add a numeric column "
                    "without an embedding, such as {columns: [price], transforms: [log1p]}.");
  }
  return inputs;
}

void CheckLayer(int64_t inputs, int64_t outputs, const std::string& field) {
  CheckCount(field, outputs, 1, kMaxWidth);
  if (inputs * outputs <= kMaxWeightsInLayer) return;
  throw SpecError(field, fmt::format("a layer from {} to {} values has more than 2^31 weights. "
                                     "Make it narrower, or use fewer features.",
                                     inputs, outputs));
}

void CheckLayers(int64_t inputs, const Widths& widths, const std::string& field) {
  if (widths.size() > kMaxLayers) {
    throw SpecError(field,
                    fmt::format("there are {} layers. Use at most {}.", widths.size(), kMaxLayers));
  }
  for (int index = 0; index < widths.size(); ++index) {
    CheckLayer(index == 0 ? inputs : widths[index - 1], widths[index], ElementPath(field, index));
  }
}

void CheckBottom(const Widths& bottom, const ModelInputs& inputs, const std::string& field) {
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

void CheckTop(const Widths& top, int64_t inputs, const std::string& field) {
  CheckLayers(inputs, top, field);
  if (top.size() < 2) {
    throw SpecError(field, "it needs at least two layers. List their widths, such as [64, 1].");
  }
  if (*top.rbegin() == 1) return;
  throw SpecError(field, fmt::format("the last width is {}, but the model gives one score. End the "
                                     "list with 1.",
                                     *top.rbegin()));
}

}  // namespace

void CheckModel(const v1::JobSpec& job) {
  const ModelInputs inputs = InputsOf(job);
  switch (job.model().kind_case()) {
    case v1::ModelSpec::kDlrm: {
      const v1::ModelSpec::Dlrm& dlrm = job.model().dlrm();
      const int64_t pairs = inputs.sparse * (inputs.sparse + 1) / 2;
      CheckBottom(dlrm.bottom(), inputs, "model.dlrm.bottom");
      CheckTop(dlrm.top(), inputs.dim + pairs, "model.dlrm.top");
      break;
    }
    case v1::ModelSpec::kDcnV2: {
      const v1::ModelSpec::DcnV2& dcn = job.model().dcn_v2();
      const int64_t width = (inputs.sparse + 1) * inputs.dim;
      CheckBottom(dcn.bottom(), inputs, "model.dcn_v2.bottom");
      CheckCount("model.dcn_v2.cross_layers", dcn.cross_layers(), 1, kMaxLayers);
      CheckLayer(width, dcn.rank(), "model.dcn_v2.rank");
      CheckTop(dcn.top(), width, "model.dcn_v2.top");
      break;
    }
    case v1::ModelSpec::KIND_NOT_SET:
      throw SpecError("model", fmt::format("it is missing. Add one, such as model: {{dlrm: "
                                           "{{bottom: [64, {}], top: [64, 1]}}}}.",
                                           inputs.dim));
  }
}

}  // namespace tessera
