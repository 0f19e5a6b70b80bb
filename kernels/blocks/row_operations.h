#pragma once

// Operations on each row of a matrix.

#include <cstdint>

#include "kernels/operands.h"

namespace tessera {

// output = input / max(|input|, kSmallestNorm), as torch.nn.functional.normalize.
struct UnitRows {
  static constexpr float kSmallestNorm = 1e-12F;

  Matrix input;
  Matrix output;  // It may be `input`.
};

struct UnitRowsBackward {
  Matrix input;
  Matrix output_gradient;
  Matrix input_gradient;  // It may be `output_gradient`.
};

// output = scale * dot(left, right).
struct RowDots {
  Matrix left;
  Matrix right;
  float scale = 1;
  Matrix output;  // [rows, 1]
};

// output = scale * factor * input, which is each half of the backward pass of RowDots.
struct ScaleRows {
  Matrix input;
  Matrix factors;  // [rows, 1]
  float scale = 1;
  Matrix output;  // It may be `input`.
};

// output = (input - mean) / sqrt(variance + epsilon) * weight + bias, as torch.nn.LayerNorm.
struct NormalizeRows {
  Matrix input;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  Matrix output;
};

struct NormalizeRowsBackward {
  Matrix input;
  const float* weight = nullptr;
  float epsilon = 0;
  Matrix output_gradient;  // Its column sums are the bias's gradient.
  Matrix weight_terms;     // Result, whose column sums are the weight's gradient.
  Matrix input_gradient;   // Left out if it is null.
};

// Dropout, and its backward pass. Element (r, c) becomes 0 if
// RandomBits(DeriveKey(DeriveKey(key, *step), *first_sample + r), c) < floor(rate * 2^32), and is
// divided by 1 - rate if not.
struct DropValues {
  Matrix input;
  double rate = 0;  // In [0, 1).
  uint64_t key = 0;
  const int64_t* step = nullptr;
  const int64_t* first_sample = nullptr;
  Matrix output;  // It may be `input`.
};

// A factorization machine. A row is a number of fields of `sums.columns` floats. The output is the
// sum of the elementwise products of all pairs of fields; if it has one column, the sum of that
// vector. With fields of one float, that is the term of TorchRec's DeepFM.
struct FieldPairs {
  Matrix input;
  Matrix sums;  // Result: the sum of the fields, for the backward pass.
  Matrix output;
};

struct FieldPairsBackward {
  Matrix input;
  Matrix sums;
  Matrix output_gradient;
  Matrix input_gradient;
};

}  // namespace tessera
