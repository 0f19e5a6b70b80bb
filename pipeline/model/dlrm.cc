#include <span>

#include "pipeline/model/interaction.h"
#include "pipeline/model/mlp.h"
#include "pipeline/model/model.h"

namespace tessera {
namespace {

std::vector<Mlp::LayerSpec> HiddenLayers(const Scope& scope, std::span<const int64_t> widths) {
  std::vector<Mlp::LayerSpec> layers;
  for (const int64_t width : widths) {
    const std::string index = std::to_string(layers.size());
    layers.push_back({scope.Child("_mlp").Child(index).Child("_linear"), width});
  }
  return layers;
}

std::vector<Mlp::LayerSpec> TopLayers(const Scope& scope, std::span<const int64_t> widths) {
  std::vector<Mlp::LayerSpec> layers =
      HiddenLayers(scope.Child("0"), widths.first(widths.size() - 1));
  layers.push_back({.scope = scope.Child("1"), .outputs = widths.back(), .relu = false});
  return layers;
}

std::unique_ptr<Interaction> NewInteraction(const Scope& scope, const DlrmShape& shape) {
  const int64_t dim = shape.bottom.back();
  if (shape.cross_layers == 0) return NewDotInteraction(scope, shape.sparse_features, dim);
  return NewCrossNetwork(scope.Child("crossnet"), shape.sparse_features, dim, shape.cross_layers,
                         shape.cross_rank);
}

class Dlrm : public Model {
 public:
  Dlrm(const Scope& root, const DlrmShape& shape)
      : bottom_(shape.dense_features, HiddenLayers(root.Child("dense_arch.model"), shape.bottom)),
        interaction_(NewInteraction(root.Child("inter_arch"), shape)),
        top_(interaction_->outputs(), TopLayers(root.Child("over_arch.model"), shape.top)),
        interaction_gradient_(root, interaction_->outputs()) {}

  int64_t leading_columns() const override { return interaction_->leading_columns(); }

  std::string embeddings_path() const override { return "sparse_arch.embedding_bag_collection"; }

  const float* Forward(Matrix dense, Matrix pooled, StreamHandle stream) override {
    const Matrix dense_vector = bottom_.Forward(dense, stream);
    return top_.Forward(interaction_->Forward(dense_vector, pooled, stream), stream).data;
  }

  void Backward(Matrix logit_gradients, Matrix pooled_gradient, StreamHandle stream) override {
    const Matrix gradient = interaction_gradient_.Rows(logit_gradients.rows);
    top_.Backward(logit_gradients, gradient, stream);
    bottom_.Backward(interaction_->Backward(gradient, pooled_gradient, stream), std::nullopt,
                     stream);
  }

 private:
  Mlp bottom_;
  std::unique_ptr<Interaction> interaction_;
  Mlp top_;
  Activation interaction_gradient_;
};

}  // namespace

std::unique_ptr<Model> NewDlrm(const Scope& root, const DlrmShape& shape) {
  return std::make_unique<Dlrm>(root, shape);
}

}  // namespace tessera
