#include "pipeline/model/projection.h"

namespace tessera {

Projection::Operand::Operand(const Scope& scope, int64_t max_rows, int64_t columns)
    : kernels_(scope.device.kernels()),
      // Tensor cores want rows that start on 16-byte boundaries.
      copy_stride_(RoundUp(columns, 8)),
      copy_(scope.device,
            scope.operand_dtype == Dtype::kBf16 ? max_rows * copy_stride_ * sizeof(Bf16) : 0) {}

void Projection::Operand::Set(Matrix matrix, StreamHandle stream) {
  if (copy_.data() == nullptr) {
    operand_ = {matrix.data, matrix.stride};
    return;
  }
  kernels_.ConvertToBf16(matrix, copy_.data<Bf16>(), copy_stride_, stream);
  operand_ = {copy_.data(), copy_stride_};
}

Projection::Projection(const Scope& scope, int64_t inputs, int64_t outputs, Initializer initializer)
    : scope_(scope),
      inputs_(inputs),
      outputs_(outputs),
      offset_(scope.AddParameter({outputs, inputs}, initializer)),
      output_(scope, outputs),
      input_(scope, scope.max_rows, inputs),
      weight_(scope, outputs, inputs),
      output_gradient_(scope, scope.max_rows, outputs) {}

Matrix Projection::Forward(Matrix input, StreamHandle stream) {
  rows_ = input.rows;
  input_.Set(input, stream);
  weight_.Set(WeightShaped(scope_.parameters.values(offset_)), stream);
  scope_.device.Multiply({.dtype = scope_.operand_dtype,
                          .left = input_.plain(),
                          .right = weight_.transposed(),
                          .depth = inputs_,
                          .result = output()},
                         stream);
  return output();
}

void Projection::Backward(Matrix output_gradient, std::optional<InputGradient> input_gradient,
                          StreamHandle stream) {
  output_gradient_.Set(output_gradient, stream);
  scope_.device.Multiply({.dtype = scope_.operand_dtype,
                          .left = output_gradient_.transposed(),
                          .right = input_.plain(),
                          .depth = rows_,
                          .result = WeightShaped(scope_.parameters.gradients(offset_))},
                         stream);
  if (!input_gradient) return;
  scope_.device.Multiply({.dtype = scope_.operand_dtype,
                          .left = output_gradient_.plain(),
                          .right = weight_.plain(),
                          .depth = outputs_,
                          .result = input_gradient->matrix,
                          .accumulate = input_gradient->accumulate},
                         stream);
}

}  // namespace tessera
