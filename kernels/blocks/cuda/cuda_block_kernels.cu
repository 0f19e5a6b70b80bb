// A team is a power of two of neighbouring threads in a warp, so narrow items share one.

#include "kernels/blocks/cuda/cuda_block_kernels.h"

#include <cmath>
#include <cstdint>
#include <variant>

#include "kernels/blocks/attention_arithmetic.h"
#include "kernels/blocks/block_kernels.h"
#include "kernels/blocks/loss_arithmetic.h"
#include "kernels/blocks/row_arithmetic.h"
#include "kernels/blocks/sequence_arithmetic.h"
#include "kernels/cuda/launch.cuh"

namespace tessera {
namespace gpu {
namespace {

// The team of team.h.
class WarpTeam {
 public:
  __device__ __forceinline__ explicit WarpTeam(int size)
      : size_(size),
        member_(static_cast<int>(threadIdx.x) % size),
        mask_(kWholeWarp >> (kWarpSize - size) << (threadIdx.x % kWarpSize - member_)) {}

  __device__ __forceinline__ bool leads() const { return member_ == 0; }

  template <typename Body>
  __device__ __forceinline__ void ForEach(int64_t count, const Body& body) const {
    for (int64_t index = member_; index < count; index += size_) {
      body(index);
    }
  }

  template <typename Term>
  __device__ __forceinline__ float Sum(int64_t count, const Term& term) const {
    float sum = 0;
    ForEach(count, [&](int64_t index) { sum += term(index); });
    for (int distance = size_ / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(mask_, sum, distance, size_);
    }
    return sum;
  }

  template <typename Term>
  __device__ __forceinline__ float Max(int64_t count, const Term& term) const {
    float top = -INFINITY;
    ForEach(count, [&](int64_t index) { top = fmaxf(top, term(index)); });
    for (int distance = size_ / 2; distance > 0; distance /= 2) {
      top = fmaxf(top, __shfl_xor_sync(mask_, top, distance, size_));
    }
    return top;
  }

  template <typename Term, typename Store>
  __device__ __forceinline__ void SumColumns(int64_t rows, int64_t columns, const Term& term,
                                             const Store& store) const {
    ForEach(columns, [&](int64_t column) {
      float sum = 0;
      for (int64_t row = 0; row < rows; ++row) {
        sum += term(row, column);
      }
      store(column, sum);
    });
  }

  // Rows are short, so each member sums whole ones and none waits for another.
  template <typename Term, typename Store>
  __device__ __forceinline__ void SumRows(int64_t rows, int64_t columns, const Term& term,
                                          const Store& store) const {
    const auto transposed = [&](int64_t across, int64_t down) { return term(down, across); };
    SumColumns(columns, rows, transposed, store);
  }

  static __device__ __forceinline__ float Exp(float exponent) { return expf(exponent); }

 private:
  int size_;
  int member_;
  uint32_t mask_;
};

template <typename Operation>
__global__ void TeamKernel(Operation operation, int64_t items, int team_size) {
  const int64_t item = int64_t{blockIdx.x} * (kBlockSize / team_size) + threadIdx.x / team_size;
  if (item < items) teams::Apply(operation, WarpTeam(team_size), item);
}

template <typename Operation>
void LaunchTeams(const Operation& operation, StreamHandle stream) {
  const teams::TeamWork work = teams::WorkOf(operation);
  if (work.floats == 0) return;
  const int team_size = LanesFor(work.lanes);
  Launch("a block's kernel", TeamKernel<Operation>,
         {.blocks = CeilDiv(work.items * team_size, kBlockSize)}, stream, operation, work.items,
         team_size);
}

class GpuBlockKernels final : public BlockKernels {
 public:
  void Run(const BlockOperation& operation, StreamHandle stream) const override {
    std::visit([stream](const auto& chosen) { LaunchTeams(chosen, stream); }, operation);
  }
};

}  // namespace
}  // namespace gpu

const BlockKernels& CudaBlockKernels() {
  static const gpu::GpuBlockKernels kKernels;
  return kKernels;
}

}  // namespace tessera
