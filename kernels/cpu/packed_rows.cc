// Moves rows between tiles and a packed buffer. Lists are cut into pieces by their sizes alone, and
// each piece has its own sums of squares, so those do not depend on the threads.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/targets.h"
#include "kernels/random.h"
#include "kernels/row_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/packed_rows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// Calls visit(row, values, packed values) on a part of a list, for an array of T.
template <typename T, typename Visit>
HWY_INLINE void ForEachRow(const PackedArray& array, const RowList& list, Range part, float* packed,
                           const Visit& visit) {
  const int64_t width = array.width;
  if (width == 0) return;
  T* data = static_cast<T*>(array.data);
  const int64_t row_bytes = width * sizeof(T);
  const int64_t distance = PrefetchDistance(row_bytes);
  for (int64_t index = part.begin - distance; index < part.end; ++index) {
    if (list.rows != nullptr && index + distance < part.end) {
      Prefetch(data + list.rows[index + distance] * width, row_bytes);
    }
    if (index < part.begin) continue;
    const int64_t row = ListedRow(list, index);
    visit(row, data + row * width, packed + array.begin + index * width);
  }
}

template <typename T>
void PackArray(const PackedArray& array, const RowList& list, Range part, float* packed) {
  const int64_t width = array.width;
  ForEachRow<T>(array, list, part, packed, [&](int64_t, const T* source, float* target) HWY_ATTR {
#pragma omp simd
    for (int64_t column = 0; column < width; ++column) {
      target[column] = ToFloat(source[column]);
    }
  });
  if (part.end == list.count) {
    std::fill(packed + array.begin + list.count * width, packed + array.end, 0.0F);
  }
}

void PackPiece(const PackedRows& rows, const RowList& list, Range part) {
  const TileView& tile = rows.tiles.host[list.tile];
  for (int index = 0; index < kPackedArrays; ++index) {
    const PackedArray array = PackedArrayOf(tile, list, rows.with_state, index);
    if (index > 0 || tile.dtype == Dtype::kFp32) {
      PackArray<float>(array, list, part, rows.packed);
    } else if (tile.dtype == Dtype::kFp16) {
      PackArray<Fp16>(array, list, part, rows.packed);
    } else {
      PackArray<Bf16>(array, list, part, rows.packed);
    }
  }
}

// Writes a row's quotients, which may replace `weights`, and adds to the two sums of squares.
template <typename T>
HWY_INLINE void DivideRow(const T* weights, const float* packed, int64_t width, float divisor,
                          float* quotients, double* squares) {
  const FloatTag tag;
  Floats changes = hn::Zero(tag);
  Floats values = hn::Zero(tag);
  const auto divide = [&]<bool kPartial>(std::bool_constant<kPartial>, int64_t column) HWY_ATTR {
    const int64_t count = width - column;
    const Floats value =
        hn::Div(LoadFloats<kPartial>(packed + column, count), hn::Set(tag, divisor));
    const Floats change = hn::Sub(value, LoadFloats<kPartial>(weights + column, count));
    changes = hn::MulAdd(change, change, changes);
    values = hn::MulAdd(value, value, values);
    StoreFloats<kPartial>(value, quotients + column, count);
  };
  int64_t column = 0;
  for (; width - column >= kLanes; column += kLanes) {
    divide(std::false_type(), column);
  }
  if (column < width) divide(std::true_type(), column);
  squares[0] += hn::ReduceSum(tag, changes);
  squares[1] += hn::ReduceSum(tag, values);
}

template <typename T>
std::array<double, 2> UnpackWeights(const PackedRows& rows, const RowList& list, Range part,
                                    float divisor, int64_t step) {
  const TileView& tile = rows.tiles.host[list.tile];
  const int32_t width = tile.width;
  const uint64_t step_key = DeriveKey(~tile.table_key, ~step);
  const auto first_column = static_cast<uint32_t>(tile.first_column);
  thread_local Scratch<float> scratch;
  float* quotients = scratch.Reserve(width);
  std::array<double, 2> squares = {};
  const auto unpack = [&](int64_t row, T* weights, const float* packed) HWY_ATTR {
    if constexpr (std::is_same_v<T, float>) {
      DivideRow(weights, packed, width, divisor, weights, squares.data());
    } else {
      DivideRow(weights, packed, width, divisor, quotients, squares.data());
      const uint64_t row_key = DeriveKey(step_key, tile.first_row + row);
#pragma omp simd
      for (int32_t column = 0; column < width; ++column) {
        const uint32_t bits = RandomBits(row_key, first_column + column);
        weights[column] = RoundStochastic<T>(quotients[column], bits);
      }
    }
  };
  ForEachRow<T>(PackedArrayOf(tile, list, rows.with_state, 0), list, part, rows.packed, unpack);
  return squares;
}

// Returns the piece's sums of squares.
std::array<double, 2> UnpackPiece(const PackedRows& rows, const RowList& list, Range part,
                                  float divisor, int64_t step) {
  const TileView& tile = rows.tiles.host[list.tile];
  for (int index = 1; index < kPackedArrays; ++index) {
    const PackedArray array = PackedArrayOf(tile, list, rows.with_state, index);
    const int64_t width = array.width;
    const auto unpack = [=](int64_t, float* state, const float* packed) HWY_ATTR {
#pragma omp simd
      for (int64_t column = 0; column < width; ++column) {
        state[column] = packed[column] / divisor;
      }
    };
    ForEachRow<float>(array, list, part, rows.packed, unpack);
  }
  if (tile.dtype == Dtype::kFp16) return UnpackWeights<Fp16>(rows, list, part, divisor, step);
  if (tile.dtype == Dtype::kBf16) return UnpackWeights<Bf16>(rows, list, part, divisor, step);
  return UnpackWeights<float>(rows, list, part, divisor, step);
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(PackPiece);
HWY_EXPORT(UnpackPiece);

namespace {

using Squares = std::array<double, 2>;

class Pieces {
 public:
  explicit Pieces(const PackedRows& rows) {
    for (const RowList& list : std::span(rows.lists.host, rows.lists.size)) {
      const TileView& tile = rows.tiles.host[list.tile];
      const int64_t floats = PackedFloats(1, tile.width, PackedOptimizer(tile, rows.with_state));
      const int64_t row_bytes = DivideUp(floats * kFloatBytes, kCacheLine) * kCacheLine;
      const int64_t grain = DivideUp(kTaskBytes, row_bytes);
      for (int64_t first = 0; first < list.count; first += grain) {
        pieces_.push_back({&list, {first, std::min(list.count, first + grain)}});
      }
      bytes_ += 2 * list.count * row_bytes;
    }
  }

  int64_t size() const { return std::ssize(pieces_); }

  // Calls task(index, list, part of the list) on each.
  template <typename Task>
  void Run(const Task& task) const {
    ParallelFor(size(), 1, bytes_, [&](Range one) {
      task(one.begin, *pieces_[one.begin].list, pieces_[one.begin].part);
    });
  }

 private:
  struct Piece {
    const RowList* list;
    Range part;
  };

  std::vector<Piece> pieces_;
  int64_t bytes_ = 0;
};

}  // namespace

void PackRows(const PackedRows& rows) {
  Pieces(rows).Run([&](int64_t /*index*/, const RowList& list, Range part) {
    HWY_DYNAMIC_DISPATCH(PackPiece)(rows, list, part);
  });
}

size_t UnpackWorkspaceBytes(const PackedRows& rows) {
  return Pieces(rows).size() * sizeof(Squares);
}

void UnpackRows(const PackedRows& rows, float divisor, int64_t step, float* squares,
                void* workspace) {
  const Pieces pieces(rows);
  const std::span sums(static_cast<Squares*>(workspace), pieces.size());
  pieces.Run([&](int64_t index, const RowList& list, Range part) {
    sums[index] = HWY_DYNAMIC_DISPATCH(UnpackPiece)(rows, list, part, divisor, step);
  });
  Squares total = {};
  for (const Squares& sum : sums) {
    total[0] += sum[0];
    total[1] += sum[1];
  }
  std::ranges::copy(total, squares);
}

}  // namespace tessera::cpu
#endif
