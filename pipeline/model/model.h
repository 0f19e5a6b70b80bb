#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/model/scope.h"

namespace tessera {

// The dense part of a model: from dense features and pooled embeddings to one logit a sample. It
// owns no tables, and its parameters live in its scope's Parameters.
//
// Both passes only issue kernels, on buffers that were allocated when it was built. A batch has at
// least one row.
class Model {
 public:
  virtual ~Model() = default;

  // How many columns of scratch space it wants in front of the pooled embeddings.
  virtual int64_t leading_columns() const = 0;
  // Where the tables and their feature processors lie in the state dict.
  virtual std::string embeddings_path() const = 0;

  // Returns the logits. Both inputs stay as they are until Backward.
  virtual const float* Forward(Matrix dense, Matrix pooled, StreamHandle stream) = 0;
  // Overwrites the parameters' gradients and `pooled_gradient`, and perhaps `logit_gradients`.
  virtual void Backward(Matrix logit_gradients, Matrix pooled_gradient, StreamHandle stream) = 0;
};

struct DlrmShape {
  int64_t dense_features = 0;
  int64_t sparse_features = 0;
  std::vector<int64_t> bottom;  // Ends with the embeddings' width.
  std::vector<int64_t> top;     // Ends with 1.
  // With cross layers, the interaction is a cross network of this rank; without, dot products.
  int64_t cross_layers = 0;
  int64_t cross_rank = 0;
};

// TorchRec's DLRM or DLRM_DCN, with the same parameter names.
std::unique_ptr<Model> NewDlrm(const Scope& root, const DlrmShape& shape);

}  // namespace tessera
