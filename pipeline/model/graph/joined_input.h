#pragma once

#include <cstdint>
#include <vector>

#include "pipeline/model/graph/wiring.h"
#include "pipeline/model/model.h"

namespace tessera {

// What one pass over some blocks has computed so far.
struct GraphValues {
  struct Output {
    BlockInput value;
    Matrix gradient;
    bool has_gradient = false;  // Whether any reader has given its part.
  };

  ModelBatch batch;
  Matrix pooled_gradient;  // Zeroed before the backward pass.
  std::vector<Output> outputs;
};

// One input of a block, on a device: from its sources to one matrix, and its gradient back.
class JoinedInput {
 public:
  JoinedInput(const Scope& scope, const ValueShapes& shapes, const JoinedSources& sources);

  // Copies nothing if the sources are vectors that already lie side by side.
  BlockInput Gather(const GraphValues& values, StreamHandle stream) const;
  Matrix gradient(int64_t rows) const { return gradient_.Rows(rows); }
  // Adds gradient() to those of the sources.
  void Scatter(GraphValues& values, StreamHandle stream) const;

 private:
  // Columns of one matrix: of a block's output, of a sequence, or of neighbouring features.
  struct Run {
    ValueSource source;  // The first.
    int64_t first_column = 0;
    int64_t width = 0;
    int sequence = -1;   // As in EmbeddedFeature.
    int64_t offset = 0;  // In the joined width.
  };

  static std::vector<Run> RunsOf(const ValueShapes& shapes, const JoinedSources& sources);
  bool is_view() const { return runs_.size() == 1 && !shape_.is_sequence(); }
  BlockInput ValueOf(const Run& run, const GraphValues& values) const;

  const Kernels& kernels_;
  int64_t max_rows_;
  BlockShape shape_;
  std::vector<Run> runs_;
  Activation joined_;
  Activation gradient_;
};

// Room for a value of this shape, in which a sequence's rows have no gaps.
Activation ActivationFor(const Scope& scope, const BlockShape& shape);

}  // namespace tessera
