// DLRM's interaction. With a sample's vectors as the rows of X, the forward pass is the upper
// triangle of X X^T, and the backward pass is G X for the symmetric matrix G of its gradients.
// Both work on blocks of twelve accumulators, and read the vectors where they lie.

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/interaction.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

constexpr int kDotRows = 3;
constexpr int kDotColumns = 4;
constexpr int kGradientRows = 6;

// The vectors of one sample, or their gradients.
struct Vectors {
  Vectors(const InteractionInputs& inputs, int64_t sample)
      : dense(RowOf(inputs.dense, sample)),
        embeddings(RowOf(inputs.embeddings, sample)),
        dim(inputs.dense.columns),
        count(1 + inputs.embeddings.columns / dim) {}

  // Blocks that reach past the last vector get that one again.
  HWY_INLINE float* operator[](int64_t index) const {
    const int64_t feature = std::min(index, count - 1) - 1;
    return feature < 0 ? dense : embeddings + feature * dim;
  }

  float* dense;
  float* embeddings;
  int64_t dim;
  int64_t count;
};

// Fetches the next sample's row in equal steps, while this sample's blocks are computed.
class NextRowFetcher {
 public:
  NextRowFetcher(const Matrix& matrix, int64_t sample, int64_t steps)
      : next_(RowOf(matrix, std::min(sample + 1, matrix.rows - 1))),
        end_(next_ + matrix.columns),
        step_(DivideUp(matrix.columns, steps * kLineFloats) * kLineFloats) {}

  HWY_INLINE void Step() {
    const float* stop = next_ + std::min<int64_t>(step_, end_ - next_);
    for (; next_ < stop; next_ += kLineFloats) {
      // Into the second-level cache: the first is full of this sample.
      __builtin_prefetch(next_, /*rw=*/0, /*locality=*/2);
    }
  }

 private:
  static constexpr int64_t kLineFloats = kCacheLine / kFloatBytes;

  const float* next_;
  const float* end_;
  int64_t step_;
};

// Adds up the 128-bit blocks of a vector.
template <typename Tag>
HWY_INLINE hn::Vec128<float> FoldBlocks(Tag /*tag*/, hn::Vec<Tag> vector) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return vector;
  } else {
    const hn::Half<Tag> half;
    return FoldBlocks(half, hn::Add(hn::LowerHalf(half, vector), hn::UpperHalf(half, vector)));
  }
}

HWY_INLINE Floats AddInterleaved(Floats left, Floats right) {
  const FloatTag tag;
  return hn::Add(hn::InterleaveLower(tag, left, right), hn::InterleaveUpper(tag, left, right));
}

// Stores the sum of each vector's lanes, for far less than four separate reductions cost.
HWY_INLINE void StoreLaneSums(const Floats (&vectors)[kDotColumns], float* sums) {
  const Floats blocks = AddInterleaved(AddInterleaved(vectors[0], vectors[2]),
                                       AddInterleaved(vectors[1], vectors[3]));
  hn::StoreU(FoldBlocks(FloatTag(), blocks), hn::Full128<float>(), sums);
}

template <bool kPartial>
HWY_INLINE void AddProducts(const float* const (&left)[kDotRows],
                            const float* const (&right)[kDotColumns], int64_t at, int64_t dim,
                            Floats (&sums)[kDotRows][kDotColumns]) {
  Floats lefts[kDotRows];
  for (int row = 0; row < kDotRows; ++row) {
    lefts[row] = LoadFloats<kPartial>(left[row] + at, dim - at);
  }
  for (int column = 0; column < kDotColumns; ++column) {
    const Floats values = LoadFloats<kPartial>(right[column] + at, dim - at);
    for (int row = 0; row < kDotRows; ++row) {
      sums[row][column] = hn::MulAdd(lefts[row], values, sums[row][column]);
    }
  }
}

// Sets a block of `dots`, whose rows count from `first_row`, to the vectors' dot products.
HWY_INLINE void DotBlock(const Vectors& vectors, int64_t first_row, int64_t first_column,
                         const Matrix& dots) {
  const float* left[kDotRows];
  const float* right[kDotColumns];
  Floats sums[kDotRows][kDotColumns];
  for (int row = 0; row < kDotRows; ++row) {
    left[row] = vectors[first_row + row];
  }
  for (int column = 0; column < kDotColumns; ++column) {
    right[column] = vectors[first_column + column];
    for (auto& row_sums : sums) {
      row_sums[column] = hn::Zero(FloatTag());
    }
  }
  int64_t at = 0;
  for (; vectors.dim - at >= kLanes; at += kLanes) {
    AddProducts<false>(left, right, at, vectors.dim, sums);
  }
  if (at < vectors.dim) AddProducts<true>(left, right, at, vectors.dim, sums);
  for (int row = 0; row < kDotRows; ++row) {
    StoreLaneSums(sums[row], RowOf(dots, row) + first_column);
  }
}

void InteractSamples(const InteractionInputs& inputs, Matrix output, Range samples) {
  const int64_t count = Vectors(inputs, 0).count;
  const int64_t stride = count + kDotColumns;
  const int64_t blocks = DivideUp(count * count, 2 * kDotRows * kDotColumns);
  thread_local Scratch<float> scratch;
  const Matrix dots{scratch.Reserve(kDotRows * stride), kDotRows, count, stride};

  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const Vectors vectors(inputs, sample);
    NextRowFetcher next_inputs(inputs.embeddings, sample, blocks);
    float* next = std::copy_n(vectors.dense, vectors.dim, RowOf(output, sample));
    for (int64_t first = 0; first < count - 1; first += kDotRows) {
      for (int64_t column = first + 1; column < count; column += kDotColumns) {
        next_inputs.Step();
        DotBlock(vectors, first, column, dots);
      }
      for (int64_t row = first; row < std::min(first + kDotRows, count - 1); ++row) {
        const float* row_dots = RowOf(dots, row - first);
        next = std::copy(row_dots + row + 1, row_dots + count, next);
      }
    }
  }
}

template <int kVectors, bool kPartial>
HWY_INLINE void AddScaled(const float* values, int64_t size, const float* factors,
                          Floats (&sums)[kGradientRows][kVectors]) {
  Floats loaded[kVectors];
  for (int index = 0; index < kVectors; ++index) {
    loaded[index] = LoadFloats<kPartial>(values + index * kLanes, size);
  }
  for (int row = 0; row < kGradientRows; ++row) {
    const Floats factor = hn::Set(FloatTag(), factors[row]);
    for (int index = 0; index < kVectors; ++index) {
      sums[row][index] = hn::MulAdd(loaded[index], factor, sums[row][index]);
    }
  }
}

// Sets one block of `gradients`, from row `first` and column `at`, to `pairs` times `vectors`.
template <int kVectors, bool kPartial>
HWY_INLINE void GradientBlock(const Matrix& pairs, const Vectors& vectors, int64_t first,
                              int64_t at, const Vectors& gradients) {
  const int64_t dim = vectors.dim;
  Floats sums[kGradientRows][kVectors];
  for (auto& row_sums : sums) {
    for (Floats& sum : row_sums) {
      sum = hn::Zero(FloatTag());
    }
  }
  AddScaled<kVectors, kPartial>(vectors.dense + at, dim - at, pairs.data + first, sums);
  for (int64_t other = 1; other < vectors.count; ++other) {
    AddScaled<kVectors, kPartial>(vectors.embeddings + (other - 1) * dim + at, dim - at,
                                  RowOf(pairs, other) + first, sums);
  }
  for (int row = 0; row < kGradientRows; ++row) {
    if (first + row >= vectors.count) break;
    for (int index = 0; index < kVectors; ++index) {
      StoreFloats<kPartial>(sums[row][index], gradients[first + row] + at + index * kLanes,
                            dim - at);
    }
  }
}

// Writes a packed upper triangle to both sides of the diagonal.
HWY_INLINE void UnpackPairs(const float* triangle, const Matrix& pairs) {
  for (int64_t row = 0; row < pairs.rows; ++row) {
    for (int64_t column = row + 1; column < pairs.rows; ++column) {
      const float value = *triangle++;
      RowOf(pairs, row)[column] = value;
      RowOf(pairs, column)[row] = value;
    }
  }
}

void InteractBackwardSamples(const InteractionInputs& inputs, Matrix output_gradient,
                             const InteractionInputs& input_gradients, Range samples) {
  const int64_t dim = inputs.dense.columns;
  const int64_t count = Vectors(inputs, 0).count;
  const int64_t strips = DivideUp(count, kGradientRows);
  const int64_t blocks = strips * DivideUp(dim, 2 * kLanes);
  const int64_t stride = strips * kGradientRows;
  thread_local Scratch<float> scratch;
  const Matrix pairs{scratch.Reserve(count * stride), count, count, stride};
  std::fill_n(pairs.data, count * stride, 0.0F);

  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const Vectors vectors(inputs, sample);
    const Vectors gradients(input_gradients, sample);
    const float* incoming = RowOf(output_gradient, sample);
    NextRowFetcher next_inputs(inputs.embeddings, sample, blocks);
    NextRowFetcher next_gradients(input_gradients.embeddings, sample, blocks);
    UnpackPairs(incoming + dim, pairs);
    for (int64_t first = 0; first < count; first += kGradientRows) {
      for (int64_t at = 0; at < dim;) {
        next_inputs.Step();
        next_gradients.Step();
        if (dim - at >= 2 * kLanes) {
          GradientBlock<2, false>(pairs, vectors, first, at, gradients);
          at += 2 * kLanes;
        } else if (dim - at >= kLanes) {
          GradientBlock<1, false>(pairs, vectors, first, at, gradients);
          at += kLanes;
        } else {
          GradientBlock<1, true>(pairs, vectors, first, at, gradients);
          at = dim;
        }
      }
    }
#pragma omp simd
    for (int64_t column = 0; column < dim; ++column) {
      gradients.dense[column] += incoming[column];
    }
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {
namespace {

// The cost of a sample, as ParallelFor counts it: a multiply-add takes about as long as half a
// byte.
int64_t SampleBytes(const InteractionInputs& inputs) {
  const int64_t dim = inputs.dense.columns;
  if (dim == 0) return 0;
  const int64_t count = 1 + inputs.embeddings.columns / dim;
  return count * dim * (kFloatBytes + count / 4);
}

}  // namespace

HWY_EXPORT(InteractSamples);
HWY_EXPORT(InteractBackwardSamples);

void Interact(const InteractionInputs& inputs, Matrix output) {
  ParallelForRows(inputs.dense.rows, SampleBytes(inputs), [&](Range samples) {
    HWY_DYNAMIC_DISPATCH(InteractSamples)(inputs, output, samples);
  });
}

void InteractBackward(const InteractionInputs& inputs, Matrix output_gradient,
                      const InteractionInputs& gradients) {
  ParallelForRows(inputs.dense.rows, SampleBytes(inputs), [&](Range samples) {
    HWY_DYNAMIC_DISPATCH(InteractBackwardSamples)(inputs, output_gradient, gradients, samples);
  });
}

}  // namespace tessera::cpu
#endif
