#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/random.h"

namespace tessera::cpu {
namespace {

template <typename T>
void DrawRow(const TileView& tile, int64_t row, float bound) {
  const uint64_t row_key = DeriveKey(tile.table_key, tile.first_row + row);
  const auto first_column = static_cast<uint32_t>(tile.first_column);
  const int32_t width = tile.width;
  T* weights = static_cast<T*>(tile.weights) + row * width;
#pragma omp simd
  for (int32_t column = 0; column < width; ++column) {
    const uint32_t bits = RandomBits(row_key, first_column + column);
    weights[column] = RoundNearest<T>(UniformFromBits(bits, bound));
  }
}

void InitializeRow(const TileView& tile, int64_t row, float bound) {
  if (tile.dtype == Dtype::kFp32) DrawRow<float>(tile, row, bound);
  if (tile.dtype == Dtype::kFp16) DrawRow<Fp16>(tile, row, bound);
  if (tile.dtype == Dtype::kBf16) DrawRow<Bf16>(tile, row, bound);
  const StateWidths state = StateWidthsOf(tile.optimizer.kind, tile.width);
  std::fill_n(tile.first_state + row * state.first, state.first, 0.0F);
  std::fill_n(tile.second_state + row * state.second, state.second, 0.0F);
}

}  // namespace

void InitializeRows(Mirrored<TileView> tiles, Mirrored<RowList> lists,
                    std::span<const float> bounds) {
  for (int32_t index = 0; index < lists.size; ++index) {
    const RowList& list = lists.host[index];
    const TileView& tile = tiles.host[list.tile];
    ParallelForRows(list.count, tile.width * kFloatBytes, [&](Range places) {
      for (int64_t place = places.begin; place < places.end; ++place) {
        InitializeRow(tile, list.rows[place], bounds[index]);
      }
    });
  }
}

}  // namespace tessera::cpu
