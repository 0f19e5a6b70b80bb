#pragma once

// A block's values, as kernels and layers take them.

#include <cstdint>
#include <string>

#include "kernels/blocks/sequence_operations.h"
#include "pipeline/model/block.h"

namespace tessera {

// An Activation without gaps between its rows, which can so be cut into rows of another width.
class GaplessActivation : public Activation {
 public:
  GaplessActivation(const Scope& scope, int64_t columns) : Activation(scope, columns, columns) {}
};

// From a row for each sample to one for each position.
inline Matrix RowPerPosition(const Matrix& values, const BlockShape& shape) {
  if (!shape.is_sequence()) return values;
  return {values.data, values.rows * shape.max_length, shape.width, shape.width};
}

// Where a row holds a sample's vectors side by side, or its only one.
inline PaddedVectors VectorsInRows(const Matrix& values, int64_t width) {
  return {values.data, values.stride, width};
}

// Where each of a sample's positions has a row, in which its vector starts at `column`.
inline PaddedVectors VectorsAsRows(const Matrix& values, int64_t positions, int64_t column = 0) {
  return {values.data + column, positions * values.stride, values.stride};
}

inline SequenceBatch BatchOf(const BlockInput& sequence, const BlockShape& shape) {
  return {sequence.values.rows, {shape.max_length, sequence.lengths}, shape.width};
}

// Throws ModuleError unless it is one. `role` is what the block calls that input.
inline void RequireSequence(const BlockShape& shape, const std::string& role) {
  if (shape.is_sequence()) return;
  throw ModuleError("its " + role + " must be a sequence, but is " + shape.ToString() +
                    ". Give it a feature with `pooling: none`, or a block over one");
}

inline void RequireVector(const BlockShape& shape, const std::string& role) {
  if (!shape.is_sequence()) return;
  throw ModuleError("its " + role + " must be a vector, but is " + shape.ToString() +
                    ". Put a `pool` or a `target_attention` in between");
}

}  // namespace tessera
