#pragma once

#include <cstdint>
#include <memory>

#include "pipeline/model/scope.h"

namespace tessera {

// Combines each sample's dense vector with its pooled embeddings, all of one width.
//
// `pooled` has leading_columns() of scratch space, and then the embeddings. Its gradient is laid
// out alike.
class Interaction {
 public:
  virtual ~Interaction() = default;

  virtual int64_t leading_columns() const = 0;
  virtual int64_t outputs() const = 0;

  // Both inputs stay as they are until Backward.
  virtual Matrix Forward(Matrix dense, Matrix pooled, StreamHandle stream) = 0;
  // Fills `pooled_gradient`, and returns the dense vector's. Overwrites `output_gradient` too.
  virtual Matrix Backward(Matrix output_gradient, Matrix pooled_gradient, StreamHandle stream) = 0;
};

// DLRM's: the dense vector, and the dot products of all pairs of vectors.
std::unique_ptr<Interaction> NewDotInteraction(const Scope& scope, int64_t features, int64_t dim);

// DCN V2's: x <- x0 * (W V x + b) + x, `layers` times, where x0 is all vectors side by side.
std::unique_ptr<Interaction> NewCrossNetwork(const Scope& scope, int64_t features, int64_t dim,
                                             int64_t layers, int64_t rank);

}  // namespace tessera
