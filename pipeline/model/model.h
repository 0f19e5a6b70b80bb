#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/model/column_labels.h"
#include "pipeline/model/embedding_modules.h"
#include "pipeline/model/sample_cost.h"
#include "pipeline/model/scope.h"

namespace tessera {

// One rank's share of a batch, in the device's memory. It may have no rows.
struct ModelBatch {
  Matrix dense;   // It may have no columns.
  Matrix pooled;  // The model's leading columns, and then the EmbeddedFeatures.
  // [sequences, Scope::max_rows]
  const int32_t* lengths = nullptr;

  // Only training reads these three.
  const int64_t* step = nullptr;
  const int64_t* first_sample = nullptr;  // Where the rank's share begins in the global batch.
  const float* labels = nullptr;          // [rows, heads]

  // These two are also read to score, if the scope has a world.
  const float* loss_weights = nullptr;  // [rows], divided by their sum over the global batch.
  const int64_t* item_keys = nullptr;   // [rows], if the architecture has item_features().

  int64_t rows() const { return pooled.rows; }
};

// In the device's memory, until the model's next pass.
struct ModelScores {
  // [rows, heads], without gaps between the rows. A logistic head's are logits.
  const float* outputs = nullptr;
  // [rows, 2], for an in-batch softmax in a scope with a world, and else null: how many of the
  // global batch's other distinct items score higher than the sample's own, and how many the same.
  const float* ranks = nullptr;
  // [rows], along with `ranks`: each sample's cross-entropy among those items.
  const float* losses = nullptr;
};

// The dense part of a model on a device, with its losses. It owns no tables, and its parameters
// live in its scope's Parameters.
//
// Unless it is replayable its passes may be collective, so every rank makes them, also without
// rows.
class Model {
 public:
  virtual ~Model() = default;

  // How many columns of scratch space it wants in front of the pooled embeddings.
  virtual int64_t leading_columns() const { return 0; }
  // Whether Train issues nothing but kernels, which depend only on the batch's addresses and rows.
  virtual bool is_replayable() const = 0;

  virtual ModelScores Score(const ModelBatch& batch, StreamHandle stream) = 0;
  // Overwrites Parameters::loss() with this rank's part of the loss, the parameters' gradients, and
  // `pooled_gradient`, which is shaped like the batch's `pooled`.
  virtual void Train(const ModelBatch& batch, Matrix pooled_gradient, StreamHandle stream) = 0;
};

// One output.
struct ModelHead {
  enum class Loss { kLogistic, kSquaredError, kInBatchSoftmax };

  std::string name;  // Empty for a preset's.
  Loss loss = Loss::kLogistic;
  double weight = 1;
};

// Indices into the dense and the sparse features.
struct FeatureIndices {
  std::vector<int> dense;
  std::vector<int> sparse;

  bool empty() const { return dense.empty() && sparse.empty(); }
};

// The module of a whole model, such as DLRM. The state dict's keys start here.
class Architecture : public Module {
 public:
  virtual int64_t dense_features() const = 0;
  virtual const PooledEmbeddings& embeddings() const = 0;
  virtual std::vector<ModelHead> heads() const { return {ModelHead()}; }
  // The features whose values make up a sample's item key.
  virtual FeatureIndices item_features() const { return {}; }

  // For the planner, which finds the parameters in a ParameterLayout.
  virtual SampleCost cost(int64_t global_batch_size) const = 0;
  // The floats that a rank keeps for each sample of the global batch.
  virtual int64_t gathered_floats() const { return 0; }

  // The scope's parameters were laid out for this module. The result does not need it any more.
  virtual std::unique_ptr<Model> Bind(const Scope& scope) const = 0;
  // Given a label for each dense and each sparse feature, notes those of its parameters.
  virtual void Label(const ColumnLabels& dense, const ColumnLabels& pooled,
                     AxisLabels& axes) const = 0;

 protected:
  using Module::Module;
};

}  // namespace tessera
