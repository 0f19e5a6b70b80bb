#pragma once

// Operations on padded sequences. None reads padding, and each writes zeros into that of a result.

#include <cstdint>

#include "kernels/operands.h"

namespace tessera {

// A vector for each position of each sample. It starts at
// `data + sample * sample_stride + position * position_stride`.
struct PaddedVectors {
  float* data = nullptr;
  int64_t sample_stride = 0;
  int64_t position_stride = 0;
};

// Which positions of each sample hold a vector: the first `lengths[sample]`.
struct SequenceExtent {
  int64_t positions = 1;
  const int32_t* lengths = nullptr;  // From 0 to `positions`. Null: there is no padding.
};

struct SequenceBatch {
  int64_t samples = 0;
  SequenceExtent extent;
  int64_t width = 0;  // Of a vector.
};

// target = source + offsets, or target += source + offsets.
struct CopySequences {
  SequenceBatch batch;
  PaddedVectors source;
  const float* offsets = nullptr;  // [positions, width]. Null: zeros.
  PaddedVectors target;            // It may be `source`.
  bool accumulate = false;
};

enum class PositionPooling : int32_t { kSum, kMean, kLast };

// An empty sequence gives zeros.
struct PoolPositions {
  SequenceBatch batch;
  PositionPooling pooling = PositionPooling::kSum;
  PaddedVectors input;
  Matrix output;
};

struct PoolPositionsBackward {
  SequenceBatch batch;
  PositionPooling pooling = PositionPooling::kSum;
  Matrix output_gradient;
  PaddedVectors input_gradient;
};

// For a sample's target t, and each v of its sequence, the four vectors t, v, t - v and t * v.
struct MatchTarget {
  SequenceBatch batch;
  Matrix target;
  PaddedVectors sequence;
  PaddedVectors output;
};

struct MatchTargetBackward {
  SequenceBatch batch;
  Matrix target;
  PaddedVectors sequence;
  PaddedVectors output_gradient;
  Matrix target_gradient;
  PaddedVectors sequence_gradient;  // Is added to.
};

// The pairs of a query and a key that attend to each other. A vector is `heads` parts of `width`
// floats. A number for each pair makes a matrix [samples * heads * queries, keys], in which all
// else is padding.
//
// Self-attention has as many queries as keys, and target attention one. So has a gate, whose keys
// are its experts.
struct AttentionPairs {
  int64_t samples = 0;
  int64_t heads = 1;
  SequenceExtent queries;
  SequenceExtent keys;
  int64_t width = 0;
  bool causal = false;  // A query is not paired with keys at later positions.
};

// scores = scale * dot(query, key).
struct ScorePairs {
  AttentionPairs pairs;
  PaddedVectors queries;
  PaddedVectors keys;
  float scale = 1;
  Matrix scores;
};

// The softmax of each query's scores.
struct SoftmaxPairs {
  AttentionPairs pairs;
  Matrix scores;
  Matrix weights;  // It may be `scores`.
};

// Replaces the gradient of a softmax's result, `weights`, by that of its scores.
struct SoftmaxPairsBackward {
  AttentionPairs pairs;
  Matrix weights;
  Matrix gradients;
};

// Gives each query `scale` times the weighted sum of its keys' `values`. Or else, if `into_keys`,
// gives each key that of its queries' `values`.
struct MixPairs {
  AttentionPairs pairs;
  bool into_keys = false;
  Matrix weights;
  PaddedVectors values;
  float scale = 1;
  PaddedVectors output;
  bool accumulate = false;
};

}  // namespace tessera
