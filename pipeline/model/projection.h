#pragma once

#include <cstdint>
#include <optional>

#include "pipeline/model/scope.h"

namespace tessera {

// output = input * transpose(weight), where `weight` is the parameter at its scope.
class Projection {
 public:
  // Where a backward pass leaves the gradient of its input.
  struct InputGradient {
    Matrix matrix;
    bool accumulate = false;
  };

  Projection(const Scope& scope, int64_t inputs, int64_t outputs, Initializer initializer);

  // `input` stays as it is until Backward. The caller may overwrite the result.
  Matrix Forward(Matrix input, StreamHandle stream);
  // The result of the last Forward.
  Matrix output() const { return output_.Rows(rows_); }
  // Overwrites the weight's gradient.
  void Backward(Matrix output_gradient, std::optional<InputGradient> input_gradient,
                StreamHandle stream);

 private:
  // A matrix as products read it: itself, or a bf16 copy.
  class Operand {
   public:
    Operand(const Scope& scope, int64_t max_rows, int64_t columns);

    void Set(Matrix matrix, StreamHandle stream);
    MatMul::Operand plain() const { return operand_; }
    MatMul::Operand transposed() const { return {operand_.data, operand_.stride, true}; }

   private:
    const Kernels& kernels_;
    int64_t copy_stride_;
    Buffer copy_;  // Empty under fp32.
    MatMul::Operand operand_;
  };

  Matrix WeightShaped(float* data) const { return {data, outputs_, inputs_, inputs_}; }

  Scope scope_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t offset_;
  int64_t rows_ = 0;
  Activation output_;
  Operand input_;
  Operand weight_;
  Operand output_gradient_;
};

}  // namespace tessera
