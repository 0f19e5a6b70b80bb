#pragma once

#include <cublas_v2.h>

#include <cstddef>

#include "pipeline/device/device.h"

namespace tessera {

// Matrix products on the current device, for one stream at a time. fp32 means fp32: TF32 would
// break the promise of PyTorch's numbers.
class Cublas {
 public:
  // What NVIDIA recommends for Hopper and later.
  static constexpr size_t kWorkspaceBytes = 32 << 20;

  // With a workspace of its own, cuBLAS allocates nothing in a graph and repeats its results.
  explicit Cublas(void* workspace);
  Cublas(const Cublas&) = delete;
  ~Cublas();

  void Multiply(const MatMul& product, cudaStream_t stream);

 private:
  void* workspace_;
  cublasHandle_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace tessera
