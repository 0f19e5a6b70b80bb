#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "pipeline/model/layer.h"

namespace tessera {

// An InteractionModule on a device.
//
// `pooled` has leading_columns() of scratch space, and then the embeddings. Its gradient is laid
// out alike.
class Interaction {
 public:
  virtual ~Interaction() = default;

  virtual int64_t leading_columns() const = 0;

  // Both inputs stay as they are until Backward.
  virtual Matrix Forward(Matrix dense, Matrix pooled, StreamHandle stream) = 0;
  // Fills `pooled_gradient`, and returns the dense vector's. Overwrites `output_gradient` too.
  virtual Matrix Backward(Matrix output_gradient, Matrix pooled_gradient, StreamHandle stream) = 0;
};

struct InteractionShape {
  int64_t features = 0;  // Sparse ones.
  int64_t dim = 0;

  static InteractionShape Of(const ModuleConfig& config) {
    constexpr int64_t kMost = int64_t{1} << 16;
    return {config.Count("num_sparse_features", 1, kMost), config.Count("embedding_dim", 1, kMost)};
  }
};

// Combines each sample's dense vector with its pooled embeddings, all of one width.
class InteractionModule : public Module {
 public:
  const InteractionShape& shape() const { return shape_; }
  virtual int64_t outputs() const = 0;
  virtual SampleCost cost() const = 0;

  virtual std::unique_ptr<Interaction> Bind(const Scope& scope) const = 0;
  // `vectors` labels the dense vector and then each embedding. Returns the output's labels.
  virtual ColumnLabels Label(const ColumnLabels& vectors, AxisLabels& axes) const = 0;

 protected:
  InteractionModule(std::string_view type, InteractionShape shape,
                    std::vector<NamedModule> children = {})
      : Module(type, std::move(children)), shape_(shape) {}

  ModuleConfig SaveShape() const {
    return ModuleConfig()
        .SetCount("num_sparse_features", shape_.features)
        .SetCount("embedding_dim", shape_.dim);
  }

 private:
  InteractionShape shape_;
};

// DLRM's: the dense vector, and the dot products of all pairs of vectors.
std::shared_ptr<const InteractionModule> NewDotInteraction(InteractionShape shape);

// DCN V2's: what `crossnet` makes of all vectors side by side.
inline constexpr std::string_view kCrossInteractionType = "InteractionDCNArch";
std::shared_ptr<const InteractionModule> NewCrossInteraction(InteractionShape shape,
                                                             const LayerPtr& crossnet);

// DeepFM's: the dense vector, what `deep` makes of all vectors side by side, and the sum of the
// products of all pairs of their values.
inline constexpr std::string_view kFmInteractionType = "FMInteractionArch";
std::shared_ptr<const InteractionModule> NewFmInteraction(InteractionShape shape,
                                                          const LayerPtr& deep);

void RegisterFmInteraction(ModuleRegistry& registry);
void RegisterDotInteraction(ModuleRegistry& registry);
void RegisterCrossNetwork(ModuleRegistry& registry);

}  // namespace tessera
