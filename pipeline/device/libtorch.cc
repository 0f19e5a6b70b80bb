#include "pipeline/device/libtorch.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

namespace tessera {
namespace {

at::Tensor View(const MatMul::Operand& operand, Dtype dtype, int64_t rows, int64_t columns) {
  const int64_t row_stride = operand.transposed ? 1 : operand.stride;
  const int64_t column_stride = operand.transposed ? operand.stride : 1;
  const at::ScalarType type = dtype == Dtype::kBf16 ? at::kBFloat16 : at::kFloat;
  const at::Tensor view = at::from_blob(const_cast<void*>(operand.data), {rows, columns},
                                        {row_stride, column_stride}, at::TensorOptions(type));
  // LibTorch's own bf16 product would round its result too.
  return dtype == Dtype::kBf16 ? view.to(at::kFloat) : view;
}

}  // namespace

void SetComputeThreads(int threads) {
  at::set_num_threads(threads);
  at::internal::lazy_init_num_threads();
}

void MultiplyOnCpu(const MatMul& product) {
  const c10::InferenceMode without_autograd;
  const Matrix& target = product.result;
  const at::Tensor left = View(product.left, product.dtype, target.rows, product.depth);
  const at::Tensor right = View(product.right, product.dtype, product.depth, target.columns);
  at::Tensor result = View({target.data, target.stride}, Dtype::kFp32, target.rows, target.columns);
  at::cpu::addmm_(result, left, right, /*beta=*/product.accumulate ? 1 : 0);
}

}  // namespace tessera
