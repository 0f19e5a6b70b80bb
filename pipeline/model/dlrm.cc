#include "pipeline/model/dlrm.h"

#include <fmt/format.h>

#include <span>

namespace tessera {
namespace {

constexpr LayerEnclosure kDenseArch = {"DenseArch", "model"};
constexpr LayerEnclosure kOverArch = {"OverArch", "model"};
constexpr std::string_view kDotType = "DLRM";
constexpr std::string_view kCrossType = "DLRM_DCN";

class BoundDlrm : public Model {
 public:
  BoundDlrm(const Scope& scope, const DlrmParts& parts)
      : Model(scope),
        bottom_(parts.dense_arch->Bind(scope, /*with_input_gradient=*/false)),
        interaction_(parts.inter_arch->Bind(scope)),
        top_(parts.over_arch->Bind(scope, /*with_input_gradient=*/true)),
        interaction_gradient_(scope, parts.inter_arch->outputs()) {}

  int64_t leading_columns() const override { return interaction_->leading_columns(); }

 private:
  const float* ForwardLayers(Matrix dense, Matrix pooled, StreamHandle stream) override {
    const Matrix dense_vector = bottom_->Forward(dense, stream);
    return top_->Forward(interaction_->Forward(dense_vector, pooled, stream), stream).data;
  }

  void BackwardLayers(Matrix logit_gradients, Matrix pooled_gradient,
                      StreamHandle stream) override {
    const Matrix gradient = interaction_gradient_.Rows(logit_gradients.rows);
    top_->Backward(logit_gradients, gradient, stream);
    bottom_->Backward(interaction_->Backward(gradient, pooled_gradient, stream), std::nullopt,
                      stream);
  }

  std::unique_ptr<Layer> bottom_;
  std::unique_ptr<Interaction> interaction_;
  std::unique_ptr<Layer> top_;
  Activation interaction_gradient_;
};

int64_t FeatureCount(const PooledEmbeddings& embeddings) {
  int64_t features = 0;
  for (const EmbeddingBagConfig& table : embeddings.tables()) {
    features += std::ssize(table.feature_names);
  }
  return features;
}

void RequireWidth(int64_t found, int64_t wanted, std::string_view what) {
  if (found == wanted) return;
  throw ModuleError(fmt::format("{} is {}, but the other parts need {}", what, found, wanted));
}

class Dlrm : public Architecture {
 public:
  explicit Dlrm(const DlrmParts& parts)
      : Architecture(parts.inter_arch->type() == kCrossInteractionType ? kCrossType : kDotType,
                     {{"sparse_arch", parts.sparse_arch},
                      {"dense_arch", parts.dense_arch},
                      {"inter_arch", parts.inter_arch},
                      {"over_arch", parts.over_arch}}),
        parts_(parts) {
    const InteractionShape& shape = parts.inter_arch->shape();
    RequireWidth(FeatureCount(embeddings()), shape.features, "the number of sparse features");
    for (const EmbeddingBagConfig& table : embeddings().tables()) {
      RequireWidth(table.dim, shape.dim, fmt::format("the width of table {:?}", table.name));
    }
    RequireWidth(parts.dense_arch->outputs(), shape.dim, "the width of dense_arch's output");
    RequireWidth(parts.over_arch->inputs(), parts.inter_arch->outputs(),
                 "the width of over_arch's input");
    RequireWidth(parts.over_arch->outputs(), 1, "the width of over_arch's output");
  }

  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return NewDlrm(
        {children.Get<SparseArch>("sparse_arch"), children.Get<LayerModule>("dense_arch"),
         children.Get<InteractionModule>("inter_arch"), children.Get<LayerModule>("over_arch")});
  }

  int64_t dense_features() const override { return parts_.dense_arch->inputs(); }
  const PooledEmbeddings& embeddings() const override { return parts_.sparse_arch->collection(); }

  std::unique_ptr<Model> Bind(const Scope& scope) const override {
    return std::make_unique<BoundDlrm>(scope, parts_);
  }

  void Label(const ColumnLabels& dense, const ColumnLabels& pooled,
             AxisLabels& axes) const override {
    parts_.dense_arch->Label(dense, axes);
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

SparseArch::SparseArch(const std::shared_ptr<const PooledEmbeddings>& collection)
    : Module(kType, {{"embedding_bag_collection", collection}}), collection_(*collection) {}

ModulePtr SparseArch::Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
  return std::make_shared<SparseArch>(children.Get<PooledEmbeddings>("embedding_bag_collection"));
}

std::shared_ptr<const Architecture> NewDlrm(
    const std::shared_ptr<const PooledEmbeddings>& collection, const DlrmShape& shape) {
  const auto interaction = NewInteraction(FeatureCount(*collection), shape);
  const std::span hidden = std::span(shape.top).first(shape.top.size() - 1);
  const LayerPtr top = NewSequential(
      {NewMlp(interaction->outputs(), hidden), NewLinear(hidden.back(), shape.top.back())});
  return NewDlrm({std::make_shared<SparseArch>(collection),
                  kDenseArch.Around(NewMlp(shape.dense_features, shape.bottom)), interaction,
                  kOverArch.Around(top)});
}

std::shared_ptr<const Architecture> NewDlrm(const DlrmParts& parts) {
  return std::make_shared<Dlrm>(parts);
}

void RegisterDlrm(ModuleRegistry& registry) {
  registry.Add<Dlrm>(kDotType);
  registry.Add<Dlrm>(kCrossType);
  registry.Add<SparseArch>();
  kDenseArch.Register(registry);
  kOverArch.Register(registry);
}

}  // namespace tessera
