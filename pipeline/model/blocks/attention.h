#pragma once

// What attention and gates have in common. All operands stay as they are until Backward.

#include <cstdint>

#include "kernels/blocks/block_kernels.h"
#include "pipeline/model/blocks/views.h"
#include "pipeline/model/scope.h"

namespace tessera {

// Gives each query the sum of its keys' values, weighted by their scores or the softmax of those.
class ScoreMixer {
 public:
  // `queries` counts those of one sample, over all heads.
  ScoreMixer(const Scope& scope, int64_t queries, int64_t keys, bool softmax);

  // Where a caller without a place of its own may write the scores.
  Matrix RoomForScores(const AttentionPairs& pairs) const;

  void Forward(const AttentionPairs& pairs, Matrix scores, PaddedVectors values,
               PaddedVectors output, StreamHandle stream);
  // Overwrites `value_gradient`, and returns the scores' gradient, which has no gaps.
  Matrix Backward(PaddedVectors output_gradient, PaddedVectors value_gradient, StreamHandle stream);

  static SampleCost CostOf(int64_t pairs, int64_t width);

 private:
  const BlockKernels& kernels_;
  bool softmax_;
  GaplessActivation weight_room_;
  GaplessActivation score_gradient_;
  // Of the last Forward.
  AttentionPairs pairs_;
  Matrix weights_;
  PaddedVectors values_;
};

// A ScoreMixer whose scores are dot(query, key) / sqrt(width).
class DotAttention {
 public:
  struct Operands {
    PaddedVectors queries;
    PaddedVectors keys;
    PaddedVectors values;
  };

  DotAttention(const Scope& scope, int64_t queries, int64_t keys, bool softmax);

  void Forward(const AttentionPairs& pairs, const Operands& inputs, PaddedVectors output,
               StreamHandle stream);
  // Overwrites `gradients`. If the keys' and the values' are the same memory, it gets their sum.
  void Backward(PaddedVectors output_gradient, const Operands& gradients, StreamHandle stream);

  static SampleCost CostOf(int64_t pairs, int64_t width);

 private:
  float scale() const;

  const BlockKernels& kernels_;
  ScoreMixer mixer_;
  // Of the last Forward.
  AttentionPairs pairs_;
  Operands inputs_;
};

}  // namespace tessera
