#include "pipeline/model/dlrm.h"

#include <fmt/format.h>

#include <algorithm>

#include "pipeline/model/pointwise_model.h"

namespace tessera {
namespace {

constexpr LayerEnclosure kDenseArch = {"DenseArch", "model"};
constexpr LayerEnclosure kOverArch = {"OverArch", "model"};
constexpr std::string_view kDotType = "DLRM";
constexpr std::string_view kCrossType = "DLRM_DCN";
constexpr std::string_view kDeepFmType = "SimpleDeepFMNN";
constexpr const char* kWithoutDense = "without_dense_features";

class BoundDlrm : public PointwiseModel {
 public:
  BoundDlrm(const Scope& scope, const DlrmParts& parts)
      : PointwiseModel(scope, {ModelHead()}),
        device_(scope.device),
        zeros_(scope, parts.has_dense_features ? 0 : 1),
        bottom_(parts.dense_arch->Bind(scope, /*with_input_gradient=*/false)),
        interaction_(parts.inter_arch->Bind(scope)),
        top_(parts.over_arch->Bind(scope, /*with_input_gradient=*/true)),
        interaction_gradient_(scope, parts.inter_arch->outputs()) {}

  int64_t leading_columns() const override { return interaction_->leading_columns(); }

 private:
  const float* Forward(const ModelBatch& batch, bool /*is_training*/,
                       StreamHandle stream) override {
    Matrix dense = batch.dense;
    if (dense.columns == 0) {
      dense = zeros_.Rows(batch.rows());
      device_.Zero(dense.data, dense.rows * sizeof(float), stream);
    }
    const Matrix dense_vector = bottom_->Forward(dense, stream);
    return top_->Forward(interaction_->Forward(dense_vector, batch.pooled, stream), stream).data;
  }

  void Backward(Matrix logit_gradients, Matrix pooled_gradient, StreamHandle stream) override {
    const Matrix gradient = interaction_gradient_.Rows(logit_gradients.rows);
    top_->Backward(logit_gradients, gradient, stream);
    bottom_->Backward(interaction_->Backward(gradient, pooled_gradient, stream), std::nullopt,
                      stream);
  }

  Device& device_;
  Activation zeros_;  // In the place of dense features.
  std::unique_ptr<Layer> bottom_;
  std::unique_ptr<Interaction> interaction_;
  std::unique_ptr<Layer> top_;
  Activation interaction_gradient_;
};

std::string_view TypeOf(const InteractionModule& interaction) {
  if (interaction.type() == kFmInteractionType) return kDeepFmType;
  return interaction.type() == kCrossInteractionType ? kCrossType : kDotType;
}

void RequireWidth(int64_t found, int64_t wanted, std::string_view what) {
  if (found == wanted) return;
  throw ModuleError(fmt::format("{} is {}, but the other parts need {}", what, found, wanted));
}

class Dlrm : public Architecture {
 public:
  explicit Dlrm(const DlrmParts& parts)
      : Architecture(TypeOf(*parts.inter_arch), {{"sparse_arch", parts.sparse_arch},
                                                 {"dense_arch", parts.dense_arch},
                                                 {"inter_arch", parts.inter_arch},
                                                 {"over_arch", parts.over_arch}}),
        parts_(parts) {
    const InteractionShape& shape = parts.inter_arch->shape();
    const std::vector<EmbeddedFeature> features = embeddings().features();
    RequireWidth(std::ssize(features), shape.features, "the number of sparse features");
    for (const EmbeddedFeature& feature : features) {
      RequireWidth(feature.dim, shape.dim, fmt::format("the width of table {:?}", feature.table));
      RequireWidth(feature.max_length, 0, fmt::format("the max_length of {:?}", feature.name));
    }
    if (!parts.has_dense_features) {
      RequireWidth(parts.dense_arch->inputs(), 1, "the width of dense_arch's input");
    }
    RequireWidth(parts.dense_arch->outputs(), shape.dim, "the width of dense_arch's output");
    RequireWidth(parts.over_arch->inputs(), parts.inter_arch->outputs(),
                 "the width of over_arch's input");
    RequireWidth(parts.over_arch->outputs(), 1, "the width of over_arch's output");
  }

  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
    return NewDlrm({children.Get<SparseArch>("sparse_arch"),
                    children.Get<LayerModule>("dense_arch"),
                    children.Get<InteractionModule>("inter_arch"),
                    children.Get<LayerModule>("over_arch"), !config.Has(kWithoutDense)});
  }

  ModuleConfig Save() const {
    return parts_.has_dense_features ? ModuleConfig() : ModuleConfig().Set(kWithoutDense, true);
  }

  int64_t dense_features() const override {
    return parts_.has_dense_features ? parts_.dense_arch->inputs() : 0;
  }

  const PooledEmbeddings& embeddings() const override { return parts_.sparse_arch->collection(); }

  SampleCost cost(int64_t /*global_batch_size*/) const override {
    return parts_.dense_arch->cost() + parts_.inter_arch->cost() + parts_.over_arch->cost();
  }

  std::unique_ptr<Model> Bind(const Scope& scope) const override {
    return std::make_unique<BoundDlrm>(scope, parts_);
  }

  void Label(const ColumnLabels& dense, const ColumnLabels& pooled,
             AxisLabels& axes) const override {
    parts_.dense_arch->Label(dense.empty() ? ColumnLabels{{"zero"}} : dense, axes);
    ColumnLabels vectors = {{"dense vector", parts_.dense_arch->outputs()}};
    vectors.insert(vectors.end(), pooled.begin(), pooled.end());
    parts_.over_arch->Label(parts_.inter_arch->Label(vectors, axes), axes);
  }

 private:
  DlrmParts parts_;
};

std::shared_ptr<const InteractionModule> NewInteraction(int64_t features, const DlrmShape& shape) {
  const int64_t dim = shape.bottom.back();
  if (shape.cross_layers == 0) return NewDotInteraction({features, dim});
  return NewCrossInteraction(
      {features, dim},
      NewLowRankCrossNet((features + 1) * dim, shape.cross_layers, shape.cross_rank));
}

}  // namespace

std::shared_ptr<const Architecture> NewDlrm(
    const std::shared_ptr<const PooledEmbeddings>& collection, const DlrmShape& shape) {
  const auto interaction = NewInteraction(std::ssize(collection->features()), shape);
  const LayerPtr bottom = NewMlp(std::max<int64_t>(shape.dense_features, 1), shape.bottom);
  const LayerPtr top = NewLinearEndedMlp(interaction->outputs(), shape.top);
  return NewDlrm({std::make_shared<SparseArch>(collection), kDenseArch.Around(bottom), interaction,
                  kOverArch.Around(top), shape.dense_features > 0});
}

std::shared_ptr<const Architecture> NewDeepFm(
    const std::shared_ptr<const PooledEmbeddings>& collection, const DeepFmShape& shape) {
  const int64_t features = std::ssize(collection->features());
  const int64_t dim = collection->tables().front().dim;
  const LayerPtr bottom =
      NewReluSequential({NewLinear(std::max<int64_t>(shape.dense_features, 1), shape.hidden),
                         NewLinear(shape.hidden, dim)});
  const auto interaction = NewFmInteraction(
      {features, dim}, NewReluSequential({NewLinear((features + 1) * dim, shape.deep)}));
  const LayerPtr top = NewSequential({NewLinear(interaction->outputs(), 1)});
  return NewDlrm({std::make_shared<SparseArch>(collection), kDenseArch.Around(bottom), interaction,
                  kOverArch.Around(top), shape.dense_features > 0});
}

std::shared_ptr<const Architecture> NewDlrm(const DlrmParts& parts) {
  return std::make_shared<Dlrm>(parts);
}

void RegisterDlrm(ModuleRegistry& registry) {
  registry.Add<Dlrm>(kDotType);
  registry.Add<Dlrm>(kCrossType);
  registry.Add<Dlrm>(kDeepFmType);
  kDenseArch.Register(registry);
  kOverArch.Register(registry);
}

}  // namespace tessera
