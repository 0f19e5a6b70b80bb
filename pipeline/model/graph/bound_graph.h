#pragma once

#include <memory>
#include <vector>

#include "pipeline/model/graph/joined_input.h"
#include "pipeline/model/graph/wiring.h"
#include "pipeline/model/model.h"

namespace tessera {

// Wired blocks on a device. Each reads only features and earlier blocks.
class BoundGraph {
 public:
  // `shapes` has the features, and no blocks yet.
  BoundGraph(const Scope& scope, ValueShapes shapes, const std::vector<WiredBlock>& blocks);

  void Forward(const ModelBatch& batch, bool is_training, StreamHandle stream);
  Matrix output(int block) const { return values_.outputs[block].value.values; }

  // Before Backward, the caller fills this for every block that no other reads.
  Matrix output_gradient(int block) const { return values_.outputs[block].gradient; }
  // A value with several readers gets the sum of their gradients, last reader first.
  void Backward(Matrix pooled_gradient, StreamHandle stream);

 private:
  struct Node {
    std::vector<JoinedInput> inputs;
    std::unique_ptr<BoundBlock> block;
    Activation output_gradient;
    bool gives_sequence = false;
  };

  Device& device_;
  std::vector<Node> nodes_;
  GraphValues values_;
  // Of the node in turn.
  std::vector<BlockInput> inputs_;
  std::vector<Matrix> input_gradients_;
};

}  // namespace tessera
