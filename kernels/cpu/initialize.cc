#include <algorithm>
#include <cstdint>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_update.h"
#include "kernels/cpu/targets.h"
#include "kernels/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/initialize.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void DrawWeightsOf(const TileView& tile, Range rows, float bound) {
  const int32_t width = tile.width;
  const auto first_column = static_cast<uint32_t>(tile.first_column);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const uint64_t row_key = DeriveKey(tile.table_key, tile.first_row + row);
    T* weights = static_cast<T*>(tile.weights) + row * width;
#pragma omp simd
    for (int32_t column = 0; column < width; ++column) {
      const uint32_t bits = RandomBits(row_key, first_column + column);
      weights[column] = RoundNearest<T>(UniformFromBits(bits, bound));
    }
  }
}

void DrawWeights(const TileView& tile, Range rows, float bound) {
  switch (tile.dtype) {
    case Dtype::kFp32:
      return DrawWeightsOf<float>(tile, rows, bound);
    case Dtype::kFp16:
      return DrawWeightsOf<Fp16>(tile, rows, bound);
    case Dtype::kBf16:
      return DrawWeightsOf<Bf16>(tile, rows, bound);
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {
namespace {

// Several huge pages, so that threads seldom wait for the same page to be cleared.
constexpr int64_t kInitializeTaskBytes = 8 << 20;

void ZeroRows(float* array, int64_t width, Range rows) {
  std::fill_n(array + rows.begin * width, rows.size() * width, 0.0F);
}

}  // namespace

HWY_EXPORT(DrawWeights);

void InitializeTile(const TileView& tile, float bound) {
  const StateWidths state = StateWidthsOf(tile.optimizer.kind, tile.width);
  const auto initialize = [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(DrawWeights)(tile, rows, bound);
    ZeroRows(tile.first_state, state.first, rows);
    ZeroRows(tile.second_state, state.second, rows);
    if (tile.gradient != nullptr) {
      ZeroRows(tile.gradient, tile.width, rows);
      ZeroRows(MarksOf(tile), 1, rows);
    }
  };
  ParallelForRows(tile.rows, tile.width * SizeOf(tile.dtype), initialize, kInitializeTaskBytes);
}

}  // namespace tessera::cpu
#endif
