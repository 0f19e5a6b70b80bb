#pragma once

// The operations of row_operations.h, in the form that team.h describes.

#include <cmath>
#include <cstdint>

#include "kernels/blocks/row_operations.h"
#include "kernels/blocks/team.h"
#include "kernels/random.h"

namespace tessera::teams {

inline TeamWork WorkOf(const UnitRows& op) {
  return RowWork(op.input, 2);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const UnitRows& op, const Team& team, int64_t row) {
  const int64_t width = op.input.columns;
  const float* input = RowAt(op.input, row);
  float* output = RowAt(op.output, row);
  const float inverse = 1 / fmaxf(sqrtf(Dot(team, width, input, input)), UnitRows::kSmallestNorm);
  team.ForEach(width, [=](int64_t column) { output[column] = input[column] * inverse; });
}

inline TeamWork WorkOf(const UnitRowsBackward& op) {
  return RowWork(op.input, 3);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const UnitRowsBackward& op, const Team& team, int64_t row) {
  const int64_t width = op.input.columns;
  const float* input = RowAt(op.input, row);
  const float* gradient = RowAt(op.output_gradient, row);
  float* result = RowAt(op.input_gradient, row);
  const float norm = sqrtf(Dot(team, width, input, input));
  const float inverse = 1 / fmaxf(norm, UnitRows::kSmallestNorm);
  const float dot = Dot(team, width, input, gradient);
  const float along = norm < UnitRows::kSmallestNorm ? 0 : dot * inverse * inverse;
  team.ForEach(width, [=](int64_t column) {
    result[column] = (gradient[column] - input[column] * along) * inverse;
  });
}

inline TeamWork WorkOf(const RowDots& op) {
  return RowWork(op.left, 2);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const RowDots& op, const Team& team, int64_t row) {
  const float dot = Dot(team, op.left.columns, RowAt(op.left, row), RowAt(op.right, row));
  if (team.leads()) *RowAt(op.output, row) = op.scale * dot;
}

inline TeamWork WorkOf(const ScaleRows& op) {
  return RowWork(op.input, 2);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const ScaleRows& op, const Team& team, int64_t row) {
  const float* input = RowAt(op.input, row);
  float* output = RowAt(op.output, row);
  const float factor = op.scale * *RowAt(op.factors, row);
  team.ForEach(op.input.columns, [=](int64_t column) { output[column] = factor * input[column]; });
}

// Gives a row's values mean 0 and variance 1.
struct RowStandardizer {
  TESSERA_TEAM_CODE float operator()(int64_t column) const {
    return (values[column] - mean) * inverse_deviation;
  }

  const float* values;
  float mean;
  float inverse_deviation;
};

// Two passes, as the mean of the squares cancels where a row's mean is large.
template <typename Team>
TESSERA_TEAM_CODE RowStandardizer Standardize(const Team& team, const float* values, int64_t width,
                                              float epsilon) {
  const auto count = static_cast<float>(width);
  const float mean = team.Sum(width, [=](int64_t column) { return values[column]; }) / count;
  const float squares = team.Sum(width, [=](int64_t column) {
    const float deviation = values[column] - mean;
    return deviation * deviation;
  });
  return {values, mean, 1 / sqrtf(squares / count + epsilon)};
}

inline TeamWork WorkOf(const NormalizeRows& op) {
  return RowWork(op.input, 4);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const NormalizeRows& op, const Team& team, int64_t row) {
  const int64_t width = op.input.columns;
  const RowStandardizer standard = Standardize(team, RowAt(op.input, row), width, op.epsilon);
  const float* weight = op.weight;
  const float* bias = op.bias;
  float* output = RowAt(op.output, row);
  team.ForEach(width, [=](int64_t column) {
    output[column] = standard(column) * weight[column] + bias[column];
  });
}

inline TeamWork WorkOf(const NormalizeRowsBackward& op) {
  return RowWork(op.input, 8);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const NormalizeRowsBackward& op, const Team& team, int64_t row) {
  const int64_t width = op.input.columns;
  const RowStandardizer standard = Standardize(team, RowAt(op.input, row), width, op.epsilon);
  const float* weight = op.weight;
  const float* gradient = RowAt(op.output_gradient, row);
  float* terms = RowAt(op.weight_terms, row);
  team.ForEach(width, [=](int64_t column) { terms[column] = gradient[column] * standard(column); });
  if (op.input_gradient.data == nullptr) return;

  const auto count = static_cast<float>(width);
  const float mean = Dot(team, width, gradient, weight) / count;
  const float along = Dot(team, width, terms, weight) / count;
  float* result = RowAt(op.input_gradient, row);
  team.ForEach(width, [=](int64_t column) {
    const float centered = gradient[column] * weight[column] - mean - standard(column) * along;
    result[column] = centered * standard.inverse_deviation;
  });
}

inline TeamWork WorkOf(const DropValues& op) {
  return RowWork(op.input, 4);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const DropValues& op, const Team& team, int64_t row) {
  const uint64_t row_key = DeriveKey(DeriveKey(op.key, *op.step), *op.first_sample + row);
  const auto threshold = static_cast<uint32_t>(op.rate * 0x1p32);
  const auto scale = static_cast<float>(1 / (1 - op.rate));
  const float* input = RowAt(op.input, row);
  float* output = RowAt(op.output, row);
  team.ForEach(op.input.columns, [=](int64_t column) {
    const float kept = input[column] * scale;
    output[column] = RandomBits(row_key, static_cast<uint32_t>(column)) < threshold ? 0.0F : kept;
  });
}

// The members lie along a field, or along the row if fields are single floats.
inline TeamWork FieldWork(const Matrix& input, int64_t width) {
  return {input.rows, width == 1 ? input.columns : width, 2 * input.columns};
}

inline TeamWork WorkOf(const FieldPairs& op) {
  return FieldWork(op.input, op.sums.columns);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const FieldPairs& op, const Team& team, int64_t row) {
  const int64_t width = op.sums.columns;
  const int64_t fields = op.input.columns / width;
  const float* input = RowAt(op.input, row);
  float* sums = RowAt(op.sums, row);
  float* output = RowAt(op.output, row);
  if (width == 1) {
    const float sum = team.Sum(fields, [=](int64_t field) { return input[field]; });
    const float squares = Dot(team, fields, input, input);
    if (!team.leads()) return;
    *sums = sum;
    *output = (sum * sum - squares) / 2;
    return;
  }
  const auto value = [=](int64_t field, int64_t column) { return input[field * width + column]; };
  team.SumColumns(fields, width, value, [=](int64_t column, float sum) { sums[column] = sum; });
  if (op.output.columns == 1) {
    const float squares = Dot(team, op.input.columns, input, input);
    const float square_of_sum = Dot(team, width, sums, sums);
    if (team.leads()) *output = (square_of_sum - squares) / 2;
    return;
  }
  team.SumColumns(
      fields, width,
      [=](int64_t field, int64_t column) { return value(field, column) * value(field, column); },
      [=](int64_t column, float squares) {
        output[column] = (sums[column] * sums[column] - squares) / 2;
      });
}

inline TeamWork WorkOf(const FieldPairsBackward& op) {
  return FieldWork(op.input, op.sums.columns);
}

template <typename Team>
TESSERA_TEAM_CODE void Apply(const FieldPairsBackward& op, const Team& team, int64_t row) {
  const int64_t width = op.sums.columns;
  const float* input = RowAt(op.input, row);
  const float* sums = RowAt(op.sums, row);
  const float* gradient = RowAt(op.output_gradient, row);
  float* result = RowAt(op.input_gradient, row);
  const float only_gradient = *gradient;
  if (width == 1) {
    const float sum = *sums;
    team.ForEach(op.input.columns,
                 [=](int64_t field) { result[field] = only_gradient * (sum - input[field]); });
    return;
  }
  const bool is_summed = op.output_gradient.columns == 1;
  for (int64_t first = 0; first < op.input.columns; first += width) {
    team.ForEach(width, [=](int64_t column) {
      const float others = sums[column] - input[first + column];
      result[first + column] = (is_summed ? only_gradient : gradient[column]) * others;
    });
  }
}

}  // namespace tessera::teams
