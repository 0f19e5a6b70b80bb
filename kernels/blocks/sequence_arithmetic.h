#pragma once

// The operations of sequence_operations.h on single sequences, in the form that team.h describes.

#include <cstdint>

#include "kernels/blocks/sequence_operations.h"
#include "kernels/blocks/team.h"

namespace tessera::teams {

TESSERA_TEAM_CODE int64_t LengthAt(const SequenceExtent& extent, int64_t sample) {
  return extent.lengths == nullptr ? extent.positions : extent.lengths[sample];
}

TESSERA_TEAM_CODE float* VectorAt(const PaddedVectors& vectors, int64_t sample, int64_t position) {
  return vectors.data + sample * vectors.sample_stride + position * vectors.position_stride;
}

// An item for each position.
inline TeamWork PositionWork(const SequenceBatch& batch, int64_t passes) {
  return {batch.samples * batch.extent.positions, batch.width, passes * batch.width};
}

inline TeamWork SampleWork(const SequenceBatch& batch, int64_t passes) {
  return {batch.samples, batch.width, passes * batch.extent.positions * batch.width};
}

inline TeamWork WorkOf(const CopySequences& op) {
  return PositionWork(op.batch, 2);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const CopySequences& op, const Team& team, int64_t item) {
  const int64_t sample = item / op.batch.extent.positions;
  const int64_t position = item % op.batch.extent.positions;
  const int64_t width = op.batch.width;
  float* target = VectorAt(op.target, sample, position);
  if (position >= LengthAt(op.batch.extent, sample)) {
    Clear(team, target, 0, width);
    return;
  }
  const float* source = VectorAt(op.source, sample, position);
  const float* offsets = op.offsets == nullptr ? nullptr : op.offsets + position * width;
  const bool accumulate = op.accumulate;
  team.ForEach(width, [=](int64_t column) {
    float value = source[column];
    if (offsets != nullptr) value += offsets[column];
    if (accumulate) value += target[column];
    target[column] = value;
  });
}

// A pooled vector is the sum of `count` positions from `first` on, divided by `divisor`.
struct PooledPositions {
  int64_t first;
  int64_t count;
  float divisor;
};

TESSERA_TEAM_CODE PooledPositions PooledOf(PositionPooling pooling, int64_t length) {
  if (length == 0 || pooling == PositionPooling::kSum) return {0, length, 1};
  if (pooling == PositionPooling::kLast) return {length - 1, 1, 1};
  return {0, length, static_cast<float>(length)};
}

inline TeamWork WorkOf(const PoolPositions& op) {
  return SampleWork(op.batch, 1);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const PoolPositions& op, const Team& team, int64_t sample) {
  const PooledPositions pooled = PooledOf(op.pooling, LengthAt(op.batch.extent, sample));
  const float* input = VectorAt(op.input, sample, pooled.first);
  const int64_t stride = op.input.position_stride;
  float* output = RowAt(op.output, sample);
  team.SumColumns(
      pooled.count, op.batch.width,
      [=](int64_t position, int64_t column) { return input[position * stride + column]; },
      [=](int64_t column, float sum) { output[column] = sum / pooled.divisor; });
}

inline TeamWork WorkOf(const PoolPositionsBackward& op) {
  return PositionWork(op.batch, 2);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const PoolPositionsBackward& op, const Team& team, int64_t item) {
  const int64_t sample = item / op.batch.extent.positions;
  const int64_t position = item % op.batch.extent.positions;
  const PooledPositions pooled = PooledOf(op.pooling, LengthAt(op.batch.extent, sample));
  float* result = VectorAt(op.input_gradient, sample, position);
  if (position < pooled.first || position >= pooled.first + pooled.count) {
    Clear(team, result, 0, op.batch.width);
    return;
  }
  const float* gradient = RowAt(op.output_gradient, sample);
  team.ForEach(op.batch.width,
               [=](int64_t column) { result[column] = gradient[column] / pooled.divisor; });
}

inline TeamWork WorkOf(const MatchTarget& op) {
  return PositionWork(op.batch, 6);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const MatchTarget& op, const Team& team, int64_t item) {
  const int64_t sample = item / op.batch.extent.positions;
  const int64_t position = item % op.batch.extent.positions;
  const int64_t width = op.batch.width;
  float* output = VectorAt(op.output, sample, position);
  if (position >= LengthAt(op.batch.extent, sample)) {
    Clear(team, output, 0, 4 * width);
    return;
  }
  const float* target = RowAt(op.target, sample);
  const float* vector = VectorAt(op.sequence, sample, position);
  team.ForEach(width, [=](int64_t column) {
    const float wanted = target[column];
    const float seen = vector[column];
    output[column] = wanted;
    output[width + column] = seen;
    output[2 * width + column] = wanted - seen;
    output[3 * width + column] = wanted * seen;
  });
}

inline TeamWork WorkOf(const MatchTargetBackward& op) {
  return SampleWork(op.batch, 8);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const MatchTargetBackward& op, const Team& team, int64_t sample) {
  const int64_t width = op.batch.width;
  const int64_t length = LengthAt(op.batch.extent, sample);
  const float* target = RowAt(op.target, sample);
  float* target_gradient = RowAt(op.target_gradient, sample);
  Clear(team, target_gradient, 0, width);
  for (int64_t position = 0; position < op.batch.extent.positions; ++position) {
    float* vector_gradient = VectorAt(op.sequence_gradient, sample, position);
    if (position >= length) {
      Clear(team, vector_gradient, 0, width);
      continue;
    }
    const float* vector = VectorAt(op.sequence, sample, position);
    const float* gradient = VectorAt(op.output_gradient, sample, position);
    team.ForEach(width, [=](int64_t column) {
      const float of_difference = gradient[2 * width + column];
      const float of_product = gradient[3 * width + column];
      target_gradient[column] += gradient[column] + of_difference + of_product * vector[column];
      vector_gradient[column] +=
          gradient[width + column] - of_difference + of_product * target[column];
    });
  }
}

}  // namespace tessera::teams
