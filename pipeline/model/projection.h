#pragma once

#include <cstdint>
#include <optional>

#include "pipeline/model/scope.h"

namespace tessera {

// output = input * transpose(weight).
class Projection {
 public:
  // Where a backward pass leaves the gradient of its input.
  struct InputGradient {
    Matrix matrix;
    bool accumulate = false;
  };

  Projection(const Scope& scope, const Parameter& weight);

  // `input` stays as it is until Backward. The caller may overwrite the result.
  Matrix Forward(Matrix input, StreamHandle stream);
  // The result of the last Forward.
  Matrix output() const { return output_.Rows(rows_); }
  void Backward(Matrix output_gradient, std::optional<InputGradient> input_gradient,
                StreamHandle stream);

 private:
  // `matrix` as products read it: itself, or under bf16 a copy in `room`.
  MatMul::Operand OperandOf(Matrix matrix, void* room, StreamHandle stream) const;
  MatMul::Operand ReadWeight(StreamHandle stream) const;
  size_t CopyBytes(int64_t rows, int64_t columns) const;
  Matrix WeightShaped(float* data) const { return {data, outputs_, inputs_, inputs_}; }

  Scope scope_;
  const Parameter& weight_;
  bool is_sharded_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t rows_ = 0;
  Activation output_;
  // Empty under fp32. A sharded weight's copy lies in the scratch, and is made anew for each pass.
  Buffer input_copy_;
  Buffer weight_copy_;
  Buffer output_gradient_copy_;
  // Of the last Forward.
  MatMul::Operand input_operand_;
  MatMul::Operand weight_operand_;
};

}  // namespace tessera
