#include "pipeline/device/cublas.h"

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

namespace tessera {
namespace {

void CheckCublas(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory("out of GPU memory in cuBLAS");
  throw std::runtime_error(std::string("cuBLAS failed while ") + what + ": " +
                           cublasGetStatusString(status));
}

int Dimension(int64_t size) {
  if (std::in_range<int>(size)) return static_cast<int>(size);
  throw std::runtime_error("a matrix has " + std::to_string(size) +
                           " rows or columns, more than cuBLAS takes. Lower train.batch_size.");
}

cublasOperation_t Operation(const MatMul::Operand& operand) {
  return operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

Cublas::Cublas(void* workspace) : workspace_(workspace) {
  CheckCublas(cublasCreate(&handle_), "starting");
}

Cublas::~Cublas() {
  const cublasStatus_t status = cublasDestroy(handle_);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  std::fprintf(stderr, "cuBLAS failed while closing: %s\n", cublasGetStatusString(status));
}

void Cublas::Multiply(const MatMul& product, cudaStream_t stream) {
  if (stream != stream_) {
    // In this order: setting the stream resets the workspace.
    CheckCublas(cublasSetStream(handle_, stream), "choosing a stream");
    CheckCublas(cublasSetWorkspace(handle_, workspace_, kWorkspaceBytes), "setting its workspace");
    stream_ = stream;
  }
  const float alpha = 1;
  const float beta = product.accumulate ? 1 : 0;
  const cudaDataType type = product.dtype == Dtype::kBf16 ? CUDA_R_16BF : CUDA_R_32F;
  // cuBLAS is column-major and sees every matrix transposed, so the operands change places.
  const MatMul::Operand& first = product.right;
  const MatMul::Operand& second = product.left;
  const Matrix& result = product.result;
  const cublasStatus_t status = cublasGemmEx(
      handle_, Operation(first), Operation(second), Dimension(result.columns),
      Dimension(result.rows), Dimension(product.depth), &alpha, first.data, type,
      Dimension(first.stride), second.data, type, Dimension(second.stride), &beta, result.data,
      CUDA_R_32F, Dimension(result.stride), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  CheckCublas(status, "multiplying matrices");
}

}  // namespace tessera
