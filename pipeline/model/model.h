#pragma once

#include <cstdint>
#include <memory>

#include "pipeline/model/column_labels.h"
#include "pipeline/model/embedding_modules.h"
#include "pipeline/model/scope.h"

namespace tessera {

// The dense part of a model on a device: from dense features and pooled embeddings to one logit a
// sample. It owns no tables, and its parameters live in its scope's Parameters.
//
// Both passes use only buffers that were allocated when it was bound. A batch may be empty. Over
// sharded parameters they are collective, and otherwise they issue nothing but kernels.
class Model {
 public:
  explicit Model(const Scope& scope) : parameters_(scope.parameters) {}
  virtual ~Model() = default;

  // How many columns of scratch space it wants in front of the pooled embeddings.
  virtual int64_t leading_columns() const = 0;

  // Returns the logits. Both inputs stay as they are until Backward.
  const float* Forward(Matrix dense, Matrix pooled, StreamHandle stream) {
    parameters_.BeginForward();
    return ForwardLayers(dense, pooled, stream);
  }

  // Overwrites the parameters' gradients and `pooled_gradient`, and perhaps `logit_gradients`.
  void Backward(Matrix logit_gradients, Matrix pooled_gradient, StreamHandle stream) {
    parameters_.BeginBackward(stream);
    BackwardLayers(logit_gradients, pooled_gradient, stream);
    parameters_.EndBackward(stream);
  }

 private:
  virtual const float* ForwardLayers(Matrix dense, Matrix pooled, StreamHandle stream) = 0;
  virtual void BackwardLayers(Matrix logit_gradients, Matrix pooled_gradient,
                              StreamHandle stream) = 0;

  Parameters& parameters_;
};

// The module of a whole model, such as DLRM. The state dict's keys start here.
class Architecture : public Module {
 public:
  virtual int64_t dense_features() const = 0;
  virtual const PooledEmbeddings& embeddings() const = 0;

  // The scope's parameters were laid out for this module. The result does not need it any more.
  virtual std::unique_ptr<Model> Bind(const Scope& scope) const = 0;
  // Given the labels of its two inputs, notes those of its parameters.
  virtual void Label(const ColumnLabels& dense, const ColumnLabels& pooled,
                     AxisLabels& axes) const = 0;

 protected:
  using Module::Module;
};

}  // namespace tessera
